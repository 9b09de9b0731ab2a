//! Making and ending reservations.

use super::Queue;
use crate::job_table::reservation_row;
use crate::journal::format::{Record, ReservationRecord};
use crate::micros;
use muster_api::{ApiError, ErrorKind, ReservationRow, Reserve};
use muster_model::resources::{Demand, Event, NEVER, ReservationSpec};
use std::time::Duration;

impl Queue {
    pub fn reserve(&mut self, Reserve { name, delay, length, demands }: Reserve) -> Result<ReservationRow, ApiError> {
        if demands.is_empty() {
            return Err(ApiError::invalid("a reservation needs at least one demand"));
        }
        demands.iter().try_for_each(Demand::check).map_err(ApiError::refused)?;
        let start = self.now + Duration::from_micros(delay);
        let end = length.map_or(NEVER, |length| start + Duration::from_micros(length));
        let spec = ReservationSpec { name: name.clone(), start, end, components: demands.into() };
        self.tell(&Event::Reserve(Box::new(spec)))?;
        let made = self.job_table.reservations.get(&name).map(|made| reservation_row(&name, made));
        made.ok_or_else(|| ApiError::refused("the reservation would be over at once"))
    }

    pub fn unreserve(&mut self, name: String) -> Result<(), ApiError> {
        let kind = if self.job_table.reservations.contains_key(&name) {
            ErrorKind::Refused
        } else {
            ErrorKind::NoSuchReservation
        };
        self.tell(&Event::Unreserve(name)).map_err(|error| ApiError { kind, ..error })
    }

    /// Writes down the reservation as the scheduler has it, or that it has it no more.
    pub(super) fn record_reservation(&mut self, name: String) {
        let reservation = self.scheduler.selector().reservations().get(&name).map(|claim| ReservationRecord {
            start: micros(claim.start),
            end: (claim.end != NEVER).then(|| micros(claim.end)),
            parts: self.parts(&claim.allocation),
        });
        self.record(Record::Reservation { name, reservation });
    }
}

//! The screen with the nodes, and the table that can be sorted.

use super::{Picture, fit, moved};
use muster_model::resources::RunId;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::termion::event::Key;
use ratatui::text::{Line, Text};
use ratatui::widgets::{Row, Table};

/// A long list of nodes must leave room for the last column.
const WIDEST_INNER_COLUMN: usize = 20;

#[derive(Clone, Copy)]
struct Sorting {
    column: usize,
    is_falling: bool,
}

#[derive(Default)]
pub struct TableScreen {
    picture: Option<Picture>,
    /// `None` leaves the rows as they come.
    sorting: Option<Sorting>,
    selected: usize,
    /// Once the user has chosen a row, its first cell. The mark stays with that row when others come and go.
    chosen: Option<String>,
    first_shown: usize,
    page: usize,
}

impl TableScreen {
    pub fn take(&mut self, mut picture: Picture) {
        if let Some(Sorting { column, is_falling }) = self.sorting {
            picture.rows.sort_by(|a, b| {
                let order = a.cells[column].compare(&b.cells[column]);
                if is_falling { order.reverse() } else { order }
            });
        }
        let found = picture.rows.iter().position(|row| Some(&row.cells[0].text) == self.chosen.as_ref());
        self.selected = found.unwrap_or(self.selected).min(picture.rows.len().saturating_sub(1));
        self.picture = Some(picture);
    }

    pub fn selected_job(&self) -> Option<RunId> {
        self.picture.as_ref()?.rows.get(self.selected)?.job
    }

    pub fn press(&mut self, key: Key) {
        let Some(Picture { columns, rows, .. }) = &self.picture else { return };
        if let Some(place) = moved(key, self.selected, self.page, rows.len().saturating_sub(1)) {
            if place.abs_diff(self.selected) > 1 {
                self.first_shown = (self.first_shown + place).saturating_sub(self.selected);
            }
            self.selected = place;
            self.chosen = rows.get(place).map(|row| row.cells[0].text.clone());
            return;
        }
        let by = |column: usize| Sorting { column, is_falling: columns[column].sorts_falling };
        self.sorting = Some(match (key, self.sorting) {
            (Key::Right | Key::Char('>'), None) => by(0),
            (Key::Right | Key::Char('>'), Some(old)) => by((old.column + 1) % columns.len()),
            (Key::Left | Key::Char('<'), old) => {
                by((old.map_or(0, |it| it.column) + columns.len() - 1) % columns.len())
            }
            (Key::Char('r'), old) => {
                let old = old.unwrap_or(by(0));
                Sorting { is_falling: !old.is_falling, ..old }
            }
            _ => return,
        });
        (self.selected, self.chosen) = (0, None);
    }

    /// The nodes get a third of the screen at most.
    pub fn draw(&mut self, frame: &mut Frame) {
        let Some(picture) = &self.picture else { return };
        let (width, count) = (usize::from(frame.area().width), picture.rows.len());
        let mut nodes = Vec::from_iter(picture.nodes.iter().map(String::as_str));
        let most_nodes = usize::from(frame.area().height / 3).max(1);
        if nodes.len() > most_nodes {
            nodes.truncate(most_nodes - 1);
            nodes.push("… ('muster top --once' shows all nodes)");
        }
        let above = [Line::from(fit(&picture.title, width)).bold(), Line::default()];
        let above = Text::from_iter(above.into_iter().chain(nodes.into_iter().map(|line| fit(line, width).into())));
        let heights = [Constraint::Length(above.height() as u16 + 1), Constraint::Fill(1), Constraint::Length(1)];
        let [top, middle, bottom] = Layout::vertical(heights).areas(frame.area());

        self.page = usize::from(middle.height).saturating_sub(1).max(1);
        let in_sight = self.first_shown.clamp((self.selected + 1).saturating_sub(self.page), self.selected);
        self.first_shown = in_sight.min(count.saturating_sub(self.page));
        let (first, last) = (self.first_shown + 1, self.first_shown + self.page);
        let place = if count > self.page { format!("{first}-{last} of {count}   ") } else { String::new() };
        let log = if self.selected_job().is_some() { "Enter log   " } else { "" };
        frame.render_widget(above, top);
        frame.render_widget(self.table(picture, width), middle);
        frame.render_widget(fit(&format!("{place}↑↓ move   ←→ sort   r reverse   {log}q quit"), width), bottom);
    }

    fn table(&self, picture: &Picture, width: usize) -> Table<'static> {
        // The mark of sorting takes one of the two spaces between the columns.
        let mut widths = picture.widths();
        widths.pop();
        widths.iter_mut().for_each(|inner| *inner = (*inner).min(WIDEST_INNER_COLUMN));
        widths.push(width.saturating_sub(widths.iter().map(|inner| inner + 2).sum()));
        let cell = |index: usize, text: &str, mark: &str| {
            let (width, is_right_aligned) = (widths[index], picture.columns[index].is_right_aligned);
            let text = fit(text, width);
            if is_right_aligned { format!("{text:>width$}{mark}") } else { format!("{text}{mark}") }
        };
        let heading = picture.columns.iter().enumerate().map(|(index, column)| {
            let sorting = self.sorting.filter(|sorting| sorting.column == index);
            cell(index, column.heading, sorting.map_or("", |sorting| if sorting.is_falling { "▼" } else { "▲" }))
        });
        let rows = picture.rows.iter().enumerate().skip(self.first_shown).take(self.page).map(|(place, row)| {
            let shown = Row::new(row.cells.iter().enumerate().map(|(index, it)| cell(index, &it.text, "")));
            if place == self.selected { shown.reversed() } else { shown }
        });
        // On a narrow screen the last columns go, since a number that is cut would mislead.
        let mut left = width;
        let lengths = widths.iter().map_while(|&wanted| {
            let length = (wanted + 1).min(left);
            left = left.saturating_sub(wanted + 2);
            (length >= wanted).then_some(Constraint::Length(length as u16))
        });
        Table::new(rows, Vec::from_iter(lengths)).header(Row::new(heading).bold().underlined())
    }
}

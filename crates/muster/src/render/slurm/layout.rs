//! Columns as squeue's and sinfo's `-o` and `-O`, and sacct's `-o`, ask for them.

use super::fields::{Field, Listing, Row};
use muster_model::printable;
use std::fmt::Write;

/// A column cannot be wider.
const WIDEST: usize = 100_000;
/// That of `-O`'s columns.
const USUAL_WIDTH: usize = 20;

/// One field, and how it is set.
#[derive(Clone)]
pub struct Column {
    pub field: &'static Field,
    /// Zero lets each value have its own.
    width: usize,
    is_right: bool,
    /// It is as wide as its widest value.
    fits_values: bool,
    suffix: String,
}

/// A row's columns.
#[derive(Clone)]
pub struct Layout {
    prefix: String,
    pub columns: Vec<Column>,
    /// A value that is cut off ends with a plus sign.
    marks_cuts: bool,
}

/// Splits `[.][WIDTH]` off the text.
fn take_width(text: &str) -> Result<(bool, Option<usize>, &str), String> {
    let rest = text.strip_prefix('.').unwrap_or(text);
    let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    let width = (!digits.is_empty()).then(|| digits.parse().ok().filter(|&width| width <= WIDEST));
    let width = width.map(|width| width.ok_or(format!("a column may be {WIDEST} wide at most"))).transpose()?;
    Ok((rest.len() < text.len(), width, after))
}

impl Layout {
    /// As in `%.18i %j`.
    pub fn by_letters(listing: Listing, format: &str) -> Result<Self, String> {
        let mut items = format.split('%');
        let prefix = items.next().unwrap_or_default().into();
        let mut columns = Vec::new();
        // A doubled percent sign counts once.
        for item in items.filter(|item| !item.is_empty()) {
            if item.eq_ignore_ascii_case("all") {
                let lettered = listing.fields().filter(|field| field.letter.is_some());
                columns.extend(lettered.map(|field| Column { suffix: "|".into(), ..Column::plain(field) }));
                columns.last_mut().into_iter().for_each(|last: &mut Column| last.suffix.clear());
                continue;
            }
            let (is_right, width, rest) = take_width(item.trim_start_matches('#'))?;
            let mut letters = rest.chars();
            let field = listing.by_letter(letters.next().ok_or(format!("'%{item}' lacks its letter"))?)?;
            let fits_values = item.starts_with('#');
            columns.push(Column { field, width: width.unwrap_or(0), is_right, fits_values, suffix: letters.collect() });
        }
        Ok(Self { prefix, columns, marks_cuts: false })
    }

    /// As in `JobID:.10,Name:20|`.
    pub fn by_names(listing: Listing, format: &str) -> Result<Self, String> {
        let column = |item: &str| {
            let (name, shape) = item.split_once(':').map_or((item, None), |(name, shape)| (name, Some(shape)));
            let (is_right, width, suffix) = take_width(shape.unwrap_or_default())?;
            let width = width.unwrap_or(if shape.is_some() { 0 } else { USUAL_WIDTH });
            Ok(Column { width, is_right, suffix: suffix.into(), ..Column::plain(listing.by_name(name.trim())?) })
        };
        let columns = format.split(',').filter(|item| !item.is_empty()).map(column).collect::<Result<_, String>>()?;
        Ok(Self { prefix: String::new(), columns, marks_cuts: false })
    }

    /// sacct's, as in `JobID,State%-20`.
    pub fn of_accounts(format: &str) -> Result<Self, String> {
        let mut columns = Vec::new();
        for item in format.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (name, shape) = item.split_once('%').unwrap_or((item, ""));
            let is_all = name.eq_ignore_ascii_case("all");
            for field in
                if is_all { Listing::Accounts.fields().collect() } else { vec![Listing::Accounts.by_name(name)?] }
            {
                let stated = shape.parse::<i32>().ok().filter(|width| width.unsigned_abs() as usize <= WIDEST);
                let width =
                    if shape.is_empty() { field.width } else { stated.ok_or(format!("'{item}' has no width"))? };
                let plain = Column::plain(field);
                columns.push(Column {
                    width: width.unsigned_abs() as usize,
                    is_right: width > 0,
                    suffix: " ".into(),
                    ..plain
                });
            }
        }
        Ok(Self { prefix: String::new(), columns, marks_cuts: true })
    }

    /// Gives every value its own width, with the delimiter behind it.
    pub fn delimit(&mut self, delimiter: &str, ends_with_it: bool) {
        for column in &mut self.columns {
            column.width = 0;
            column.suffix = delimiter.into();
        }
        if let Some(last) = self.columns.last_mut().filter(|_| !ends_with_it) {
            last.suffix.clear();
        }
    }

    pub fn needs_details(&self) -> bool {
        self.columns.iter().any(|column| column.field.is_detail)
    }

    pub fn fit(&mut self, rows: &[Row]) {
        for column in self.columns.iter_mut().filter(|column| column.fits_values) {
            let widths = rows.iter().map(|row| column.field.of(row).chars().count());
            column.width = widths.max().unwrap_or(0).max(column.field.title.len());
        }
    }

    pub fn header(&self) -> String {
        self.line(|column| {
            column.field.title.chars().take(if column.width > 0 { column.width } else { WIDEST }).collect()
        })
    }

    pub fn rule(&self) -> String {
        self.line(|column| "-".repeat(column.width))
    }

    pub fn row(&self, row: &Row) -> String {
        self.line(|column| column.field.of(row))
    }

    fn line(&self, value: impl Fn(&Column) -> String) -> String {
        let mut line = self.prefix.clone();
        for column in &self.columns {
            let mut text = value(column);
            if text.contains(char::is_control) {
                text = printable(&text);
            }
            let width = column.width;
            if width > 0 && text.len() > width && text.chars().count() > width {
                let mark = self.marks_cuts.then_some('+');
                text = text.chars().take(width - usize::from(self.marks_cuts)).chain(mark).collect();
            }
            let padding = " ".repeat(width.saturating_sub(text.chars().count()));
            let (left, right) = if column.is_right { (&padding, &text) } else { (&text, &padding) };
            let _ = write!(line, "{left}{right}{}", column.suffix);
        }
        line + "\n"
    }
}

impl Column {
    fn plain(field: &'static Field) -> Self {
        Self { field, width: 0, is_right: false, fits_values: false, suffix: String::new() }
    }
}

/// The keys of `--sort`, as in `P,-t`.
pub struct SortOrder(Vec<(&'static Field, bool)>);

impl SortOrder {
    pub fn read(listing: Listing, keys: &str) -> Result<Self, String> {
        let key = |key: &str| {
            let name = key.trim_start_matches(['+', '-', '#']);
            let field = name.parse().map_or_else(|_| listing.by_name(name), |letter| listing.by_letter(letter))?;
            Ok((field, key.starts_with('-')))
        };
        keys.split(',').filter(|key| !key.is_empty()).map(key).collect::<Result<_, String>>().map(Self)
    }

    pub fn needs_details(&self) -> bool {
        self.0.iter().any(|(field, _)| field.is_detail)
    }

    pub fn sort(&self, rows: &mut [Row]) {
        for &(field, is_falling) in self.0.iter().rev() {
            if is_falling {
                rows.sort_by_cached_key(|row| std::cmp::Reverse(Natural::of(&field.of(row))));
            } else {
                rows.sort_by_cached_key(|row| Natural::of(&field.of(row)));
            }
        }
    }
}

/// A text in which numbers count by their values. Of two spans of time, the one with more parts is the longer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Natural(Vec<(String, u64)>);

impl Natural {
    fn of(text: &str) -> Self {
        let is_span = text.contains(':') && text.chars().all(|letter| letter.is_ascii_digit() || ":-".contains(letter));
        let mut parts = vec![(String::new(), if is_span { text.matches([':', '-']).count() as u64 } else { u64::MAX })];
        let mut rest = text;
        while !rest.is_empty() {
            let (word, after) = rest.split_at(rest.find(|letter: char| letter.is_ascii_digit()).unwrap_or(rest.len()));
            let (digits, after) = after.split_at(after.bytes().take_while(u8::is_ascii_digit).count());
            parts.push((word.into(), digits.parse().unwrap_or(0)));
            rest = after;
        }
        Self(parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_set_as_slurm_sets_them() {
        let by_letters = |format| Layout::by_letters(Listing::Queue, format).map(|layout| layout.header());
        assert_eq!(by_letters("> %.8i|%6j|%.9l %%t").unwrap(), ">    JOBID|NAME  |TIME_LIMI ST\n");
        assert!(["%s", "%.9", "%9999999999i"].map(by_letters).iter().all(Result::is_err));
        let by_names = Layout::by_names(Listing::Queue, "jobid,name:5,state:.7x,reason:").unwrap();
        assert_eq!(by_names.header(), "JOBID               NAME   STATExREASON\n");
        let accounts = Layout::of_accounts("jobid, state%-7,ExitCode").unwrap();
        assert_eq!(
            accounts.header() + &accounts.rule(),
            "JobID        State   ExitCode \n------------ ------- -------- \n"
        );
        assert!(Layout::of_accounts("jobid,colour").is_err());
    }

    #[test]
    fn numbers_and_spans_sort_by_their_values() {
        let rising =
            ["9:59", "10:00", "1:00:00", "1-00:00:00", "2", "10", "10_2", "10_11", "UNLIMITED"].map(Natural::of);
        assert!(rising.is_sorted());
    }
}

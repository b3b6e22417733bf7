//! A table, given by its rows and by how each column reads a row. A cell is only made when it is shown.

use crate::model::Severity;
use crate::text::{percent, printable};
use crate::units::{Bandwidth, Bytes, Nanos};

/// What a piece of text means, for a screen that has colours.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Strong,
    Muted,
    Good,
    Trouble(Severity),
    /// The name of a line on a chart, with its index in the palette.
    Series(usize),
}

/// One value of a table.
#[derive(Default)]
pub struct Cell {
    value: Option<String>,
    pub tone: Tone,
    /// The width of the longest value of its kind, so that a live column does not jitter.
    pub usual_width: usize,
    /// What a number is sorted by.
    number: Option<f64>,
}

impl Cell {
    pub fn text(&self) -> &str {
        self.value.as_deref().unwrap_or("-")
    }

    pub fn toned(value: impl Into<Self>, tone: Tone) -> Self {
        Self { tone, ..value.into() }
    }

    pub fn percent(share: f64) -> Self {
        Self::number(percent(share), share)
    }

    pub fn number(text: String, number: f64) -> Self {
        Self { value: Some(text), number: Some(number), ..Self::default() }
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self { value: Some(printable(text)), ..Self::default() }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

macro_rules! cells_from {
    ($($kind:ty: $width:expr, $number:expr;)*) => {$(
        impl From<$kind> for Cell {
            fn from(value: $kind) -> Self {
                let number: fn($kind) -> f64 = $number;
                Self { usual_width: $width, ..Self::number(value.to_string(), number(value)) }
            }
        }
    )*};
}
cells_from! {
    usize: 0, |count| count as f64;
    u64: 0, |count| count as f64;
    Nanos: 7, |time| time.0 as f64;
    Bytes: 8, |size| size.0 as f64;
    Bandwidth: 9, |rate| rate.0;
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self { tone: Tone::Muted, ..Self::default() }, Into::into)
    }
}

/// A title, and how to get its cell from a row.
pub struct Column<'a, Row> {
    pub title: String,
    pub is_number: bool,
    /// Whether a narrow screen drops other columns before it cuts this one.
    pub is_main: bool,
    pub cell: Box<dyn Fn(&Row) -> Cell + 'a>,
}

/// The columns that matter most come first, because a narrow screen drops the last ones.
pub struct Table<'a, Row> {
    pub rows: Vec<Row>,
    pub columns: Vec<Column<'a, Row>>,
}

/// A table with all its cells made, for a document.
pub struct Grid {
    pub header: Vec<String>,
    /// By column. Numbers are aligned to the right.
    pub is_number: Vec<bool>,
    pub rows: Vec<Vec<String>>,
}

impl<'a, Row> Table<'a, Row> {
    pub fn of(rows: impl IntoIterator<Item = Row>) -> Self {
        Self { rows: rows.into_iter().collect(), columns: Vec::new() }
    }

    pub fn words<C: Into<Cell>>(self, title: &str, cell: impl Fn(&Row) -> C + 'a) -> Self {
        self.column(title, false, Box::new(move |row| cell(row).into()))
    }

    pub fn numbers<C: Into<Cell>>(self, title: &str, cell: impl Fn(&Row) -> C + 'a) -> Self {
        self.column(title, true, Box::new(move |row| cell(row).into()))
    }

    fn column(mut self, title: &str, is_number: bool, cell: Box<dyn Fn(&Row) -> Cell + 'a>) -> Self {
        self.columns.push(Column { title: title.into(), is_number, is_main: false, cell });
        self
    }

    /// Keeps the column that was just added only if some row has a value in it.
    pub fn if_any(mut self) -> Self {
        self.columns.pop_if(|column| self.rows.iter().all(|row| (column.cell)(row).value.is_none()));
        self
    }

    /// Marks the column that was just added as the main one.
    pub fn main(mut self) -> Self {
        self.columns.last_mut().into_iter().for_each(|column| column.is_main = true);
        self
    }

    /// Numbers go down and words go up, unless it is reversed.
    pub fn sort(&mut self, column: usize, is_reversed: bool) {
        let Some(column) = self.columns.get(column) else { return };
        let mut rows: Vec<(Cell, Row)> = self.rows.drain(..).map(|row| ((column.cell)(&row), row)).collect();
        rows.sort_by(|(a, _), (b, _)| {
            let by_number = b.number.unwrap_or(f64::MIN).total_cmp(&a.number.unwrap_or(f64::MIN));
            let order = by_number.then_with(|| a.value.cmp(&b.value));
            a.value.is_none().cmp(&b.value.is_none()).then(if is_reversed { order.reverse() } else { order })
        });
        self.rows = rows.into_iter().map(|(_, row)| row).collect();
    }

    pub fn grid(&self, max_rows: usize) -> Grid {
        let cells = |row| self.columns.iter().map(|column| (column.cell)(row).text().to_owned()).collect();
        Grid {
            header: self.columns.iter().map(|column| column.title.clone()).collect(),
            is_number: self.columns.iter().map(|column| column.is_number).collect(),
            rows: self.rows.iter().take(max_rows).map(cells).collect(),
        }
    }
}

/// `1.25x`.
pub fn times(ratio: f64) -> String {
    format!("{ratio:.2}x")
}

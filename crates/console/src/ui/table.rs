//! Sorting and paging, by links.

use std::cmp::Ordering;

use maud::{Markup, html};

use super::number;
use crate::params::Params;

pub struct Pager<'a> {
    query: &'a Params,
    /// From 1.
    page: usize,
    length: usize,
    total: usize,
}

impl<'a> Pager<'a> {
    pub const ROWS: usize = 50;

    pub fn new(query: &'a Params, total: usize, length: usize) -> Self {
        let page = query.get("page").parse().unwrap_or(1).clamp(1, total.div_ceil(length).max(1));
        Self { query, page, length, total }
    }

    pub fn of<'b, T>(&self, all: &'b [T]) -> &'b [T] {
        &all[(self.page - 1) * self.length..self.total.min(self.page * self.length)]
    }

    pub fn links(&self) -> Markup {
        let (page, last) = (self.page, self.total.div_ceil(self.length));
        let steps = [("First", 1), ("Previous", page - 1), ("Next", page + 1), ("Last", last)];
        html! {
            @if last > 1 {
                nav.pager aria-label="Pages" {
                    span.muted {
                        (number((page - 1) * self.length + 1)) "–" (number(self.total.min(page * self.length)))
                        " of " (number(self.total))
                    }
                    @for (label, to) in steps {
                        @if to != page && (1..=last).contains(&to) {
                            a.button href=(self.query.with(&[("page", &to.to_string())])) { (label) }
                        } @else {
                            span.button.off aria-disabled="true" { (label) }
                        }
                    }
                }
            }
        }
    }
}

/// The field `sort` names a column, after a `-` if it falls.
pub struct Sorting<'a> {
    query: &'a Params,
    pub column: &'a str,
    is_falling: bool,
}

impl<'a> Sorting<'a> {
    pub fn new(query: &'a Params) -> Self {
        let sort = query.stated("sort").unwrap_or("name");
        Self { query, column: sort.trim_start_matches('-'), is_falling: sort.starts_with('-') }
    }

    /// Numbers in the texts go by their value, so that `node-9` is before `node-10`.
    pub fn sort<T>(&self, rows: &mut Vec<T>, text: impl Fn(&T) -> String) {
        let mut keyed = Vec::from_iter(rows.drain(..).map(|row| (natural(&text(&row)), row)));
        keyed.sort_by(|a, b| if self.is_falling { Ordering::reverse(a.0.cmp(&b.0)) } else { a.0.cmp(&b.0) });
        rows.extend(keyed.into_iter().map(|(_, row)| row));
    }

    pub fn header(&self, label: &str, column: &str) -> Markup {
        let way = (self.column == column).then_some(if self.is_falling { "descending" } else { "ascending" });
        let next = if way == Some("ascending") { format!("-{column}") } else { column.into() };
        html! { th aria-sort=[way] { a href=(self.query.with(&[("sort", &next), ("page", "")])) { (label) } } }
    }
}

/// Each run of digits gets its length before it.
fn natural(text: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(text.len() + 4);
    for run in text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            key.extend([b'0', run.len().min(255) as u8]);
        }
        key.extend(run.iter().map(u8::to_ascii_lowercase));
    }
    key
}

#[test]
fn numbers_sort_by_value_and_pages_stay_in_range() {
    let (query, mut rows) = (Params::parse(b"sort=-name&page=9"), vec!["n-9", "N-10", "4.9.1", "4.10.0", ""]);
    Sorting::new(&query).sort(&mut rows, |it| (*it).into());
    assert_eq!(rows, ["N-10", "n-9", "4.10.0", "4.9.1", ""]);
    assert_eq!(Pager::new(&query, 5, 3).of(&rows), ["4.9.1", ""]);
    assert!(Pager::new(&query, 0, 3).of(&rows).is_empty());
}

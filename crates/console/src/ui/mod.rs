//! The pieces that pages are made of. `maud` escapes all text, and nothing here or in the pages passes that by.

mod frame;
mod table;
mod tone;

use maud::{Markup, html};
use waveguide_api::time::brief;
use waveguide_api::{Labels, Time, clip};

pub use self::frame::{bare, frame};
pub use self::table::{Pager, Sorting};
pub use self::tone::{Tone, badge, bar, standing};
use crate::params::link;

/// What users and agents write is cut here, so that a page's size has a bound.
const MAX_TEXT_BYTES: usize = 600;
/// As many as a row of a table has room for.
pub const ROW_LABELS: usize = 3;

pub fn short(text: &str, most: usize) -> String {
    if text.len() > most { format!("{}…", clip(text, most)) } else { text.into() }
}

/// A key of a config, which breaks after its dots.
pub fn key(name: &str) -> Markup {
    html! { @for part in short(name, 200).split_inclusive('.') { (part) wbr; } }
}

/// A clause of the command line's, to stand by itself.
pub fn sentence(text: &str) -> String {
    // A first word that is a name keeps its case.
    let is_word = text.split(' ').next().is_some_and(|it| it.bytes().all(|it| it.is_ascii_lowercase()));
    let (first, rest) = text.split_at(usize::from(is_word && text.contains(' ') && !text.starts_with(' ')));
    format!("{}{rest}{}", first.to_uppercase(), if text.ends_with(['.', '?', '…']) { "" } else { "." })
}

/// A message, with the commands that it names set as code.
pub fn prose(text: &str) -> Markup {
    let text = short(text, MAX_TEXT_BYTES);
    html! {
        @for (index, piece) in text.split("`waveguide ").enumerate() {
            @match piece.split_once('`') {
                _ if index == 0 => (piece),
                Some((command, rest)) => { code { "waveguide " (command) } (rest) },
                None => { "`waveguide " (piece) },
            }
        }
    }
}

/// With thousands apart.
pub fn number(count: usize) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", number(count / 1000), count % 1000) }
}

pub fn count(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

pub fn time(at: Time) -> Markup {
    html! { time datetime=(at) { (at.to_string().replace('T', " ").replace('Z', " UTC")) } }
}

/// A sentence, with its times set as the others are.
pub fn dated(text: &str) -> Markup {
    html! {
        @for word in short(text, MAX_TEXT_BYTES).split_inclusive([' ', '.', ',', ';']) {
            @let bare = word.trim_end_matches([' ', '.', ',', ';']);
            @match Time::parse(bare) { Some(at) => { (time(at)) (word[bare.len()..]) }, None => (word) }
        }
    }
}

pub fn relative(at: Time, now: Time) -> Markup {
    html! {
        time datetime=(at) title=(at) {
            @if at > now { "in " (brief(at.since(now))) } @else { (brief(now.since(at))) " ago" }
        }
    }
}

pub fn icon(name: &str) -> Markup {
    html! { svg.icon aria-hidden="true" { use href={ "#i-" (name) } {} } }
}

pub fn hidden(fields: &[(&str, &str)]) -> Markup {
    html! { @for (name, value) in fields { input type="hidden" name=(name) value=(value); } }
}

pub fn heading(title: &str, actions: Markup) -> Markup {
    html! { header.heading { h1 { (title) } .actions { (actions) } } }
}

/// For a page below another.
pub fn subheading(parent: (&str, &str), title: &str, state: Markup, actions: Markup) -> Markup {
    html! {
        header.heading {
            div { a.crumb href=(parent.0) { (parent.1) } .title { h1 { (title) } (state) } }
            .actions { (actions) }
        }
    }
}

pub fn panel(title: &str, body: Markup) -> Markup {
    html! { section.panel id=(waveguide_api::names::slug(title)) { h2 { (title) } (body) } }
}

pub fn empty(title: &str, advice: &str) -> Markup {
    html! { .empty { (icon("empty")) h2 { (title) } p { (prose(advice)) } } }
}

pub fn working(what: &str) -> Markup {
    html! { .empty #working role="status" { (Tone::Busy.icon()) h2 { (what) } p { "This page fills in by itself." } } }
}

/// A line as the command line notes it: `error: ` and `warning: ` set its tone.
pub fn notice(line: &str) -> Markup {
    let (tone, text) = match line.split_once(": ") {
        Some(("error", text)) => (Tone::Bad, text),
        Some(("warning", text)) => (Tone::Warn, text),
        _ => (Tone::Good, line),
    };
    callout(tone, prose(text))
}

pub fn callout(tone: Tone, body: Markup) -> Markup {
    html! { div class={ "notice " (tone.class()) } { (tone.icon()) div { (body) } } }
}

pub fn target(name: &str) -> Markup {
    html! { a.name href={ "/targets/" (name) } { (name) } }
}

/// The first few as links, and how many more there are.
pub fn targets<T: AsRef<str>>(names: impl ExactSizeIterator<Item = T>, most: usize) -> Markup {
    let more = names.len().saturating_sub(most);
    html! {
        @for (index, name) in names.take(most).enumerate() { @if index > 0 { ", " } (target(name.as_ref())) }
        @if more > 0 { span.muted { " and " (number(more)) " more" } }
    }
}

/// Each leads to the targets that have it. Those with a domain are mostly tools', and a table's row leaves them out.
pub fn labels(all: &Labels, most: usize) -> Markup {
    let (theirs, own): (Vec<_>, Vec<_>) = all.iter().filter(|it| it.0 != "name").partition(|it| it.0.contains('/'));
    let is_roomy = most > ROW_LABELS;
    let shown = Vec::from_iter(own.iter().chain(theirs.iter().filter(|_| is_roomy)).take(most));
    let more = own.len() + theirs.len() - shown.len();
    html! {
        span.chips {
            @for (key, value) in shown {
                @let label = format!("{key}={value}");
                a.chip href=(link("/", &[("labels", &label)])) { (short(label.trim_end_matches('='), 70)) }
            }
            @if more > 0 { span.muted { "+" (more) } }
        }
    }
}

/// A field of a form, with what it is for.
pub fn field(label: &str, name: &str, value: &str, hint: &str) -> Markup {
    html! {
        label { (label) input name=(name) value=(value) placeholder=(hint) autocomplete="off" spellcheck="false"; }
    }
}

pub fn search(label: &str, value: &str) -> Markup {
    html! { label.grow { (label) input #search type="search" name="q" value=(value) autocomplete="off"; } }
}

/// `options` are values with their texts.
pub fn choice<V: AsRef<str>, T: AsRef<str>>(
    label: &str,
    name: &str,
    chosen: &str,
    options: impl IntoIterator<Item = (V, T)>,
) -> Markup {
    html! {
        label {
            (label)
            select name=(name) {
                @for (value, text) in options {
                    option value=(value.as_ref()) selected[value.as_ref() == chosen] { (short(text.as_ref(), 80)) }
                }
            }
        }
    }
}

pub fn tick(label: &str, name: &str, is_on: bool) -> Markup {
    html! { label.tick { input type="checkbox" name=(name) checked[is_on]; (label) } }
}

pub fn diff(text: &str) -> Markup {
    html! {
        pre.diff tabindex="0" {
            @for line in short(text, 6000).lines() {
                span.add[line.starts_with('+')].cut[line.starts_with('-')] { (line) "\n" }
            }
        }
    }
}

#[test]
fn text_stays_text() {
    let text = prose("<b>`x`</b>; `waveguide why <i>` and `waveguide <u>").into_string();
    assert_eq!(text, "&lt;b&gt;`x`&lt;/b&gt;; <code>waveguide why &lt;i&gt;</code> and `waveguide &lt;u&gt;");
    assert_eq!(["it is", "pop-a is", "é a", ""].map(sentence), ["It is.", "pop-a is.", "é a.", "."]);
    assert!(dated("Since 2026-03-02T23:00:00Z.").into_string().ends_with(">2026-03-02 23:00:00 UTC</time>."));
    assert_eq!([999, 1000, 1_020_003].map(number), ["999", "1,000", "1,020,003"]);
}

//! Lists. None of these changes its argument.

use super::super::value::{Outcome, Value};
use super::text::items_as_text;
use super::{ANY, Call, Function, yields};

pub const ALL: &[Function] = &[
    ("list tuple", 0, ANY, |c| copy(c.arguments)),
    ("first", 1, 1, |c| Ok(c.list(0)?.first().cloned().unwrap_or_default())),
    ("last", 1, 1, |c| Ok(c.list(0)?.last().cloned().unwrap_or_default())),
    ("rest", 1, 1, |c| copy(c.list(0)?.iter().skip(1))),
    ("initial", 1, 1, |c| copy(c.list(0)?.split_last().map_or(&[][..], |(_, head)| head))),
    ("append push", 2, 2, |c| copy(unpaid(c)?.iter().chain([c.any(1)]))),
    ("prepend", 2, 2, |c| copy([c.any(1)].into_iter().chain(unpaid(c)?))),
    ("concat", 0, ANY, |c| {
        copy((0..c.arguments.len()).map(|at| c.list(at)).collect::<Outcome<Vec<_>>>()?.into_iter().flatten())
    }),
    ("reverse", 1, 1, |c| copy(c.list(0)?.iter().rev())),
    ("has", 2, 2, |c| match c.any(1) {
        Value::Nil => yields(false),
        _ => c.list(1).and_then(|items| holds(c, items, c.any(0))).map(Value::Bool),
    }),
    ("without", 1, ANY, |c| filtered(c, |c, _, item| Ok(!holds(c, &c.arguments[1..], item)?))),
    ("uniq", 1, 1, |c| filtered(c, |c, kept, item| Ok(!holds(c, kept, item)?))),
    ("compact", 1, 1, |c| filtered(c, |c, _, item| c.heap.is_true(item))),
    ("sortAlpha", 1, 1, |c| {
        let mut texts = items_as_text(c, 0)?;
        c.heap.spend(texts.len())?;
        texts.sort();
        Value::list(texts.into_iter().map(Value::Text))
    }),
    ("chunk", 2, 2, |c| Value::list(c.list(1)?.chunks(c.count(0)?.max(1)).map(copy).collect::<Outcome<Vec<_>>>()?)),
    ("slice", 1, 3, slice),
];

fn copy<'v>(items: impl IntoIterator<Item = &'v Value>) -> Outcome {
    Value::list(items.into_iter().cloned())
}

/// The first argument, for a function whose result pays for reading it.
fn unpaid<'a>(c: &mut Call<'a>) -> Outcome<&'a [Value]> {
    if let Value::List(items, _) = c.any(0) { Ok(items) } else { c.list(0) }
}

fn holds(c: &mut Call, items: &[Value], wanted: &Value) -> Outcome<bool> {
    items.iter().try_fold(false, |found, item| if found { Ok(true) } else { c.heap.are_equal(item, wanted) })
}

fn filtered(c: &mut Call, keeps: fn(&mut Call, &[Value], &Value) -> Outcome<bool>) -> Outcome {
    let mut kept = Vec::new();
    for item in c.list(0)? {
        if keeps(c, &kept, item)? {
            kept.push(item.clone());
        }
    }
    Value::list(kept)
}

fn slice(c: &mut Call) -> Outcome {
    let bound = |index: usize, absent: usize| if index < c.arguments.len() { c.count(index) } else { Ok(absent) };
    let range = |length: usize| Outcome::Ok(bound(1, 0)?..bound(2, length)?);
    let outside = "slice bounds out of range";
    match c.any(0) {
        Value::Text(text) => yields(text.get(range(text.len())?).ok_or(outside)?),
        Value::List(items, _) if items.is_empty() => Ok(Value::Nil),
        Value::List(items, _) => copy(items.get(range(items.len())?).ok_or(outside)?),
        other => Err(super::expected("a list", other)),
    }
}

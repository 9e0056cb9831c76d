//! Go's own functions, and Sprig's choices and tests of type.

use std::cmp::Ordering;

use gotmpl::Template;

use super::super::value::{Outcome, Value, fits};
use super::{ANY, Call, Function, expected, yields};

pub const ALL: &[Function] = &[
    ("not empty", 1, 1, |c| yields(!c.heap.is_true(c.any(0))?)),
    ("eq", 2, ANY, |c| yields(equals_any(c)?)),
    ("ne", 2, 2, |c| yields(!equals_any(c)?)),
    ("lt", 2, 2, |c| yields(order(c)?.is_lt())),
    ("le", 2, 2, |c| yields(order(c)?.is_le())),
    ("gt", 2, 2, |c| yields(order(c)?.is_gt())),
    ("ge", 2, 2, |c| yields(order(c)?.is_ge())),
    ("len", 1, 1, len),
    ("index", 1, ANY, index),
    ("print", 0, ANY, |c| formatted("print", c)),
    ("println", 0, ANY, |c| formatted("println", c)),
    ("printf", 1, ANY, printf),
    ("html", 0, ANY, |c| formatted("html", c)),
    ("js", 0, ANY, |c| formatted("js", c)),
    ("urlquery", 0, ANY, |c| formatted("urlquery", c)),
    ("default", 1, 2, |c| Ok(first_true(c, c.arguments.get(1))?.unwrap_or(c.any(0)).clone())),
    ("coalesce", 0, ANY, |c| Ok(first_true(c, c.arguments)?.cloned().unwrap_or_default())),
    ("any", 0, ANY, |c| yields(first_true(c, c.arguments)?.is_some())),
    ("all", 0, ANY, |c| yields(c.arguments.iter().try_fold(true, |all, it| c.heap.is_true(it).map(|it| all && it))?)),
    ("ternary", 3, 3, |c| match c.any(2) {
        Value::Bool(truth) => Ok(c.any(usize::from(!truth)).clone()),
        other => Err(expected("bool", other)),
    }),
    ("fail", 1, 1, |c| Err(c.text(0)?.into())),
    ("deepEqual", 2, 2, |c| yields(c.heap.are_equal(c.any(0), c.any(1))?)),
    ("deepCopy", 1, 1, |c| c.heap.export(c.any(0)).and_then(|json| c.heap.import(&json))),
    ("typeOf", 1, 1, |c| yields(c.any(0).go_type())),
    ("typeIs typeIsLike", 2, 2, |c| yields(is_named(c.text(0)?, c.any(1).go_type()))),
    ("kindOf", 1, 1, |c| yields(kind(c.any(0)))),
    ("kindIs", 2, 2, |c| yields(is_named(c.text(0)?, kind(c.any(1))))),
];

/// Go has several types of integer, and these values have one.
fn is_named(asked: &str, name: &str) -> bool {
    asked == name || (asked, name) == ("int64", "int")
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Nil => "invalid",
        Value::List(..) => "slice",
        Value::Map(_) => "map",
        Value::Time(_) => "struct",
        scalar => scalar.go_type(),
    }
}

fn first_true<'v>(c: &mut Call, values: impl IntoIterator<Item = &'v Value>) -> Outcome<Option<&'v Value>> {
    for value in values {
        if c.heap.is_true(value)? {
            return Ok(Some(value));
        }
    }
    Ok(None)
}

fn compare(a: &Value, b: &Value) -> Outcome<Ordering> {
    Ok(match (a, b) {
        (Value::Int(a), Value::Int(b)) => a.cmp(b),
        (Value::Int(a), Value::Float(b)) => (*a as f64).total_cmp(b),
        (Value::Float(a), Value::Int(b)) => a.total_cmp(&(*b as f64)),
        (Value::Float(a), Value::Float(b)) => a.total_cmp(b),
        (Value::Text(a), Value::Text(b)) => a.cmp(b),
        _ => return Err(format!("incompatible types for comparison: {} and {}", a.go_type(), b.go_type()).into()),
    })
}

fn order(c: &mut Call) -> Outcome<Ordering> {
    c.heap.pay_for(c.any(0))?;
    compare(c.any(0), c.any(1))
}

fn equals_any(c: &mut Call) -> Outcome<bool> {
    for other in &c.arguments[1..] {
        c.heap.pay_for(other)?;
        let is_equal = match (c.any(0), other) {
            (Value::Nil, Value::Nil) => true,
            // What `lookup` gives for an absent object is a nil map in Go.
            (Value::Nil, Value::Map(map)) | (Value::Map(map), Value::Nil) => c.heap.open(*map)?.is_empty(),
            (Value::Nil, _) | (_, Value::Nil) => false,
            (Value::Bool(a), Value::Bool(b)) => a == b,
            (a, b) => compare(a, b)?.is_eq(),
        };
        if is_equal {
            return Ok(true);
        }
    }
    Ok(false)
}

fn len(c: &mut Call) -> Outcome {
    yields(match c.any(0) {
        Value::Text(text) => text.len(),
        Value::List(items, _) => items.len(),
        Value::Map(map) => c.heap.open(*map)?.len(),
        Value::Nil => return Err("len of untyped nil".into()),
        other => return Err(format!("len of type {}", other.go_type()).into()),
    } as i64)
}

fn index(c: &mut Call) -> Outcome {
    c.arguments[1..].iter().try_fold(c.any(0).clone(), |value, key| {
        let outside = |at: &i64| format!("index out of range: {at}").into();
        match (&value, key) {
            (Value::Map(map), Value::Text(key)) => {
                let absent = if c.heap.holds_text(*map) { "".into() } else { Value::Nil };
                Ok(c.heap.get(*map, key)?.unwrap_or(absent))
            }
            (Value::List(items, _), Value::Int(at)) => items.get(*at as usize).cloned().ok_or_else(|| outside(at)),
            (Value::Text(text), Value::Int(at)) => {
                text.as_bytes().get(*at as usize).map(|byte| Value::Int(i64::from(*byte))).ok_or_else(|| outside(at))
            }
            (Value::Nil, _) => Err("index of untyped nil".into()),
            _ => Err(format!("can't index {} with {}", value.go_type(), key.go_type()).into()),
        }
    })
}

fn printf(c: &mut Call) -> Outcome {
    let format = c.text(0)?;
    // Each verb may pad to the widest width, and with `[n]` may print the longest argument again.
    let widths = format.split('%').skip(1).map(|verb| verb.split(char::is_alphabetic).next().unwrap_or_default());
    let longest = match format.contains('[') {
        true => c.texts(&c.arguments[1..])?.iter().map(|text| text.len()).max().unwrap_or(0),
        false => 0,
    };
    let size = |flags: &str| {
        let numbers = flags.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<u32>().ok());
        let width = if flags.contains('*') { u16::MAX.into() } else { numbers.max().unwrap_or(0) as usize };
        width + if flags.contains('[') { longest } else { 0 }
    };
    fits(widths.map(size).sum())?;
    formatted("printf", c)
}

/// Leaves Go's formatting to `gotmpl`.
fn formatted(name: &str, c: &mut Call) -> Outcome {
    c.heap.spend(20 + 10 * c.arguments.len())?;
    let values = c.arguments.iter().map(|value| c.heap.printable(value)).collect::<Outcome<_>>()?;
    let operands: String = (0..c.arguments.len()).map(|index| format!(" (index . {index})")).collect();
    let call = Template::new("").parse(&format!("{{{{{name}{operands}}}}}"));
    yields(call.and_then(|call| call.execute_to_string(&gotmpl::Value::List(values))).map_err(|it| it.to_string())?)
}

//! Conversions of type, and arithmetic. As in Sprig, what is no number counts as 0.

use super::super::value::{Outcome, Value};
use super::{ANY, Call, Function, yields};

pub const ALL: &[Function] = &[
    ("toInt int int64", 1, 1, |c| yields(int(c.any(0)))),
    ("float64", 1, 1, |c| yields(float(c.any(0)))),
    ("atoi", 1, 1, |c| yields(c.text(0)?.parse().unwrap_or(0_i64))),
    ("toDecimal", 1, 1, |c| yields(i64::from_str_radix(&c.printed(0)?, 8).unwrap_or(0))),
    ("toBool", 1, 1, |c| yields(["1", "t", "T", "true", "True", "TRUE"].contains(&&*c.printed(0)?))),
    ("toLiteral", 1, 1, |c| match c.printed(0)? {
        text if text.contains(['\n', '\r']) => {
            Err("new lines are not allowed in the string passed to toLiteral".into())
        }
        text => Ok(Value::Text(text)),
    }),
    ("add", 0, ANY, |c| yields(ints(c).fold(0, i64::wrapping_add))),
    ("add1", 1, 1, |c| yields(int(c.any(0)).wrapping_add(1))),
    ("sub", 2, 2, |c| yields(int(c.any(0)).wrapping_sub(int(c.any(1))))),
    ("mul", 1, ANY, |c| yields(ints(c).fold(1, i64::wrapping_mul))),
    ("div", 2, 2, |c| yields(int(c.any(0)).checked_div(int(c.any(1))).ok_or("integer divide by zero")?)),
    ("mod", 2, 2, |c| yields(int(c.any(0)).checked_rem(int(c.any(1))).ok_or("integer divide by zero")?)),
    ("max biggest", 1, ANY, |c| yields(ints(c).max().unwrap_or(0))),
    ("min", 1, ANY, |c| yields(ints(c).min().unwrap_or(0))),
    ("addf", 1, ANY, |c| decimal(c, |a, b| a + b)),
    ("add1f", 1, 1, |c| yields(float(c.any(0)) + 1.0)),
    ("subf", 1, ANY, |c| decimal(c, |a, b| a - b)),
    ("mulf", 1, ANY, |c| decimal(c, |a, b| a * b)),
    ("divf", 1, ANY, |c| decimal(c, |a, b| a / b)),
    ("maxf", 1, ANY, |c| decimal(c, f64::max)),
    ("minf", 1, ANY, |c| decimal(c, f64::min)),
    ("floor", 1, 1, |c| yields(float(c.any(0)).floor())),
    ("ceil", 1, 1, |c| yields(float(c.any(0)).ceil())),
    ("round", 2, 2, |c| {
        let scale = 10_f64.powi(c.int(1)?.clamp(-100, 100) as i32);
        yields((float(c.any(0)) * scale).round() / scale)
    }),
    ("until", 1, 1, |c| Value::list(steps(c, 0, c.int(0)?, c.int(0)?.signum())?)),
    ("untilStep", 3, 3, |c| Value::list(steps(c, c.int(0)?, c.int(1)?, c.int(2)?)?)),
    ("seq", 1, 3, |c| {
        let last = c.arguments.len() - 1;
        let (from, to) = (if last == 0 { 1 } else { c.int(0)? }, c.int(last)?);
        let step = if last == 2 {
            c.int(1)?
        } else {
            Some(to.saturating_sub(from).signum()).filter(|it| *it != 0).unwrap_or(1)
        };
        let numbers = steps(c, from, to.saturating_add(step.signum()), step)?;
        yields(Vec::from_iter(numbers.iter().map(i64::to_string)).join(" "))
    }),
];

/// The prefix of a string gives its base, and a fraction is dropped.
fn int(value: &Value) -> i64 {
    let Value::Text(text) = value else {
        return if let Value::Int(number) = value { *number } else { float(value) as i64 };
    };
    let (whole, fraction) =
        Some(&**text).filter(|text| text.len() < 100).map_or(("", ""), |it| it.split_once('.').unwrap_or((it, "")));
    let (sign, digits) = whole.strip_prefix('-').map_or(("", whole.trim_start_matches('+')), |digits| ("-", digits));
    let digits = digits.to_lowercase().replace('_', "");
    let bases = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)];
    let (digits, base) =
        bases.iter().find_map(|(prefix, base)| Some((digits.strip_prefix(prefix)?, *base))).unwrap_or_default();
    let number = i64::from_str_radix(&format!("{sign}{digits}"), base).ok();
    number.filter(|_| fraction.bytes().all(|digit| digit.is_ascii_digit())).unwrap_or(0)
}

fn float(value: &Value) -> f64 {
    match value {
        Value::Int(number) => *number as f64,
        Value::Float(number) => *number,
        Value::Bool(truth) => f64::from(u8::from(*truth)),
        Value::Text(text) if text.len() < 100 => text.parse().unwrap_or(0.0),
        _ => 0.0,
    }
}

fn ints<'a>(c: &Call<'a>) -> impl Iterator<Item = i64> + 'a {
    c.arguments.iter().map(int)
}

/// Sprig computes these in decimal, so 0.1 and 0.2 make 0.3.
fn decimal(c: &Call, operation: fn(f64, f64) -> f64) -> Outcome {
    let result = c.arguments.iter().map(float).reduce(operation).filter(|result| result.is_finite());
    let result = result.ok_or("division by zero, or a number too large")?;
    yields(format!("{result:.14e}").parse().unwrap_or(result))
}

fn steps(c: &mut Call, from: i64, to: i64, step: i64) -> Outcome<Vec<i64>> {
    let distance = (i128::from(to) - i128::from(from)) * i128::from(step.signum());
    let count = (distance.max(0) as u128).div_ceil(u128::from(step.unsigned_abs().max(1)));
    c.heap.spend(usize::try_from(count).unwrap_or(usize::MAX))?;
    Ok((0..count as i64).map(|index| from.wrapping_add(index.wrapping_mul(step))).collect())
}

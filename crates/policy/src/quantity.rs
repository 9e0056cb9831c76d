//! Kubernetes quantities, such as `500m` and `1Gi`.

/// The value in billionths, rounded up as Kubernetes does. `None` if it is no quantity, or too large to compare.
pub fn parse(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (number, suffix) =
        unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let position = |units: &[&str]| units.iter().position(|unit| *unit == suffix).map(|index| index as i32);
    let (twos, tens) = if let Some(index) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (index + 1), 0)
    } else if let Some(index) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * index - 9)
    } else {
        (0, i32::from(suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?))
    };
    let shift = tens + 9 - i32::try_from(fraction.len()).ok()?;
    let (value, scale) = (digits.checked_mul(1 << twos)?, 10_i128.checked_pow(shift.unsigned_abs())?);
    let value = if shift >= 0 { value.checked_mul(scale)? } else { value.checked_add(scale - 1)? / scale };
    Some(if text.starts_with('-') { -value } else { value })
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn equal_amounts_parse_equal() {
        for (a, b) in
            [("1Gi", "1024Mi"), ("0.5", "500m"), ("4.10", "4.1"), ("1e3", "1k"), ("-.5Ki", "-512"), ("1E", "1e18")]
        {
            assert!(parse(a).is_some() && parse(a) == parse(b), "{a} {b}");
        }
        assert_ne!(parse("1G"), parse("1Gi"));
        for text in ["", ".", "4.9.4", "1GB", "Mi", "1e999", "--1", "1 "] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}

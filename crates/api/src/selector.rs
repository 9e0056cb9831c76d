//! Kubernetes label selectors, as objects and as the text of `-l`.

use crate::{Labels, names};

words! {
    pub enum Operator {
        In,
        NotIn,
        Exists,
        DoesNotExist,
    }
}

shapes! {
    /// Picks objects by label. All parts must hold, so an empty selector picks everything.
    pub struct Selector {
        /// Labels that must have these values.
        pub match_labels: Labels,
        /// Further tests on labels.
        pub match_expressions: Vec<Requirement>,
    }

    /// One test on one key.
    #[schemars(extend("required" = ["key", "operator"]))]
    pub struct Requirement {
        /// The key to test.
        pub key: String,
        /// NotIn also holds when the key is absent.
        #[serde(deserialize_with = "crate::meta::known_word")]
 #[schemars(with = "Option<Operator>")]
 pub operator: Option<Operator>,
        /// For In and NotIn.
        pub values: Vec<String>,
    }
}

impl Requirement {
    /// Whether the test holds, given the key's value.
    pub fn holds(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|known| known == value));
        match self.operator {
            Some(Operator::In) => listed(),
            Some(Operator::NotIn) => !listed(),
            Some(Operator::Exists) => value.is_some(),
            Some(Operator::DoesNotExist) => value.is_none(),
            None => false,
        }
    }

    pub fn fault(&self) -> Option<String> {
        let Some(operator) = self.operator else {
            return Some("the operator must be In, NotIn, Exists or DoesNotExist".into());
        };
        match (operator, self.values.is_empty()) {
            (operator @ (Operator::In | Operator::NotIn), true) => Some(format!("{operator} needs at least one value")),
            (operator @ (Operator::Exists | Operator::DoesNotExist), false) => {
                Some(format!("{operator} takes no values"))
            }
            _ => None,
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let (key, operator, values) = if let Some((head, list)) = text.split_once('(') {
            let list = list.strip_suffix(')').ok_or("a list of values must end with ')'")?;
            match head.split_whitespace().collect::<Vec<_>>()[..] {
                [key, "in"] => (key, Operator::In, list.split(',').collect()),
                [key, "notin"] => (key, Operator::NotIn, list.split(',').collect()),
                _ => return Err("write a list as `key in (a,b)` or `key notin (a,b)`".into()),
            }
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, Operator::NotIn, vec![value])
        } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
            (key, Operator::In, vec![value])
        } else if let Some(key) = text.strip_prefix('!') {
            (key, Operator::DoesNotExist, Vec::new())
        } else {
            (text, Operator::Exists, Vec::new())
        };
        names::label_key(key.trim())?;
        let values: Vec<String> = values.into_iter().map(|value| value.trim().into()).collect();
        values.iter().try_for_each(|value| names::label_value(value))?;
        Ok(Self { key: key.trim().into(), operator: Some(operator), values })
    }
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|test| test.holds(labels.get(&test.key).map(String::as_str)))
    }

    /// Reads the text form: `a=b,c!=d,e in (f,g),h,!i`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut in_list = false;
        let terms = text.split(|c| {
            in_list = (in_list || c == '(') && c != ')';
            c == ',' && !in_list
        });
        let tests = terms.map(str::trim).filter(|term| !term.is_empty()).map(Requirement::parse);
        let match_expressions =
            tests.collect::<Result<_, _>>().map_err(|why| format!("cannot read the label selector {text:?}: {why}"))?;
        Ok(Self { match_expressions, ..Self::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_selectors_follow_kubernetes() {
        let labels = Labels::from([("env".into(), "prod".into()), ("flag".into(), String::new())]);
        for (text, expected) in [
            ("", true),
            ("env=prod, flag", true),
            ("env==dev", false),
            ("flag=", true),
            ("env in (dev, prod),!gone", true),
            ("gone notin (a)", true),
            ("gone!=a", true),
            ("env notin (prod)", false),
        ] {
            assert_eq!(Selector::parse(text).unwrap().matches(&labels), expected, "{text}");
        }
        for text in ["env in (a", "a b", "=x", "a=b=c", "a near (b)"] {
            assert!(Selector::parse(text).is_err(), "{text}");
        }
    }
}

//! The fields of a query or a form.

#[derive(Clone, Default)]
pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(bytes: &[u8]) -> Self {
        Self(form_urlencoded::parse(bytes).into_owned().collect())
    }

    /// As it was typed.
    pub fn exact(&self, name: &str) -> &str {
        self.0.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
    }

    /// Empty if it is absent.
    pub fn get(&self, name: &str) -> &str {
        self.exact(name).trim()
    }

    pub fn stated(&self, name: &str) -> Option<&str> {
        Some(self.get(name)).filter(|value| !value.is_empty())
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(own, value)| own == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    /// A field that lists names, with commas or spaces between.
    pub fn names(&self, name: &str) -> Vec<String> {
        self.get(name).split([',', ' ']).filter(|it| !it.is_empty()).map(String::from).collect()
    }

    /// A link to the same page with these fields set. An empty value removes one.
    pub fn with(&self, changes: &[(&str, &str)]) -> String {
        let own = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let kept = own.filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        let all = kept.chain(changes.iter().copied()).filter(|(_, value)| !value.is_empty());
        format!("?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(all).finish())
    }

    /// Whether the texts together have each word of the field `q`.
    pub fn finder(&self) -> impl Fn(&[&str]) -> bool + use<> {
        let words = Vec::from_iter(self.get("q").split_whitespace().take(10).map(str::to_lowercase));
        move |texts| words.iter().all(|word| texts.iter().any(|text| text.to_lowercase().contains(word)))
    }
}

pub fn link(path: &str, fields: &[(&str, &str)]) -> String {
    format!("{path}{}", Params::default().with(fields).trim_end_matches('?'))
}

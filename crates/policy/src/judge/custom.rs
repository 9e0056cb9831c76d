//! `customMessage`: a Go template with the built-in functions, and bounds on its size and work.

use std::fmt;

use gotmpl::{Template, TemplateError, Value};

const MAX_BYTES: usize = 1 << 20;
const MAX_ITERATIONS: u64 = 100_000;

struct Capped(String);

impl fmt::Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

fn run(template: &Template, data: &Value) -> Result<String, TemplateError> {
    let mut output = Capped(String::new());
    template.execute_fmt(&mut output, data).map(|()| output.0)
}

pub fn render(source: &str, data: &serde_json::Value) -> Result<String, String> {
    let mut template = Template::new("custom-msg").max_range_iters(MAX_ITERATIONS);
    // These can double a string on each turn of a loop. Running each through the capped writer stops that.
    for name in ["print", "printf", "println", "html", "js", "urlquery"] {
        template = template.func(name, move |arguments: &[Value]| {
            let operands: String = (0..arguments.len()).map(|index| format!(" (index . {index})")).collect();
            let call = Template::new(name).parse(&format!("{{{{{name}{operands}}}}}"))?;
            run(&call, &Value::List(arguments.into())).map(|text| Value::String(text.into()))
        });
    }
    let data = gotmpl::to_value(data).map_err(|error| error.to_string())?;
    template.parse(source).and_then(|template| run(&template, &data)).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::render;

    #[test]
    fn functions_work_and_growth_is_bounded() {
        let data = serde_json::json!({"a": "x"});
        assert_eq!(render(r#"{{ printf "%s-%d" .a 2 }}"#, &data).unwrap(), "x-2");
        assert!(render("{{ $s := .a }}{{ range 64 }}{{ $s = print $s $s }}{{ end }}", &data).is_err());
    }
}

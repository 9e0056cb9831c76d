//! The namespace selector.

use glob::Pattern;
use waveguide_api::resources::{NamespaceSelector, TerminatingInclusion};

use crate::cluster::{Cluster, Read, Resource, labels_of, meta};

/// The namespaces that a selector picks, by name.
pub async fn selected_namespaces(
    cluster: &mut impl Cluster,
    selector: &NamespaceSelector,
) -> Result<Vec<String>, String> {
    let (include, exclude, labels) = (patterns(&selector.include)?, patterns(&selector.exclude)?, selector.labels());
    let living_only = selector.terminating_inclusion == Some(TerminatingInclusion::Never);
    let all = cluster.list(&Read::new(&Resource::namespaces(), "", "")).await.map_err(|error| error.message)?;
    let picked = all.iter().filter(|namespace| {
        let fits = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(meta(namespace, "name")));
        (fits(&include) || (include.is_empty() && labels.is_some()))
            && !fits(&exclude)
            && labels.as_ref().is_none_or(|labels| labels.matches(&labels_of(namespace)))
            && (!living_only || meta(namespace, "deletionTimestamp").is_empty())
    });
    let mut names: Vec<String> = picked.map(|namespace| meta(namespace, "name").into()).collect();
    names.sort();
    Ok(names)
}

fn patterns(texts: &[String]) -> Result<Vec<Pattern>, String> {
    let compile = |text: &String| {
        // Go's globs negate with `^`, and give `**` no meaning of its own.
        let mut chars: Vec<char> = text.replace("[^", "[!").chars().collect();
        chars.dedup_by(|a, b| *a == '*' && *b == '*');
        Pattern::new(&String::from_iter(chars)).map_err(|error| format!("bad pattern {text:?}: {}", error.msg))
    };
    texts.iter().map(compile).collect()
}

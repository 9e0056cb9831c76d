//! Fits a report into one message. Detail goes first, and verdicts never.

use waveguide_api::clip;
use waveguide_api::protocol::{FromAgent, MAX_REPORT_BYTES};
use waveguide_api::resources::*;

/// Objects, entries of history and bytes of text that a template keeps, from the mildest cut on.
const CUTS: [(usize, usize, usize); 4] = [(1000, 10, 4096), (100, 3, 1024), (10, 1, 512), (0, 1, 128)];
/// Leaves room for what the hub stores with it.
const BUDGET: usize = MAX_REPORT_BYTES - 1024;

pub fn message(observed: Observed) -> Vec<u8> {
    let (mut report, mut cuts) = (FromAgent::Report { observed }, CUTS.iter().map(Some).chain([None]));
    loop {
        let json = serde_json::to_vec(&report).unwrap_or_default();
        let (true, Some(cut), FromAgent::Report { observed }) = (json.len() > BUDGET, cuts.next(), &mut report) else {
            return json;
        };
        if let Some(&(objects, history, text)) = cut {
            let templates = observed.policies.iter_mut().flat_map(|policy| &mut policy.details);
            templates.for_each(|template| shorten(template, objects, history, text));
        } else {
            observed.policies.iter_mut().for_each(|policy| policy.details.clear());
            observed.cluster.claims.truncate(100);
            observed.cluster.operators.iter_mut().flat_map(|it| &mut it.items).for_each(|it| it.message.clear());
        }
    }
}

fn shorten(template: &mut TemplateReport, objects: usize, history: usize, bytes: usize) {
    let related = &mut template.related_objects;
    if related.len() > objects {
        related.sort_by_key(|object| object.compliant == Some(Compliance::Compliant));
        template.omitted_objects += related.drain(objects..).count();
        related.sort_by(|a, b| a.object.cmp(&b.object));
    }
    template.history.truncate(history);
    template.compliancy_details.truncate(objects);
    let findings = template.compliancy_details.iter_mut().flat_map(|detail| &mut detail.conditions);
    let messages =
        findings.map(|finding| &mut finding.message).chain(template.history.iter_mut().map(|entry| &mut entry.message));
    for text in
        messages.chain(related.iter_mut().map(|object| &mut object.properties.diff)).filter(|text| text.len() > bytes)
    {
        *text = format!("{}...", clip(text, bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_report_keeps_its_verdict_and_its_violations() {
        let object =
            |verdict| RelatedObject { compliant: Some(verdict), reason: "x".repeat(200), ..Default::default() };
        let mut related_objects = vec![object(Compliance::Compliant); 20_000];
        related_objects.push(object(Compliance::NonCompliant));
        let details = vec![TemplateReport { related_objects, ..Default::default() }];
        let policy = PolicyReport { compliant: Some(Compliance::NonCompliant), details, ..Default::default() };
        let json = message(Observed { policies: vec![policy], ..Default::default() });
        let Ok(FromAgent::Report { observed }) = serde_json::from_slice(&json) else { panic!("it is no report") };
        let template = &observed.policies[0].details[0];
        assert_eq!((template.related_objects.len(), template.omitted_objects), (1000, 19_001));
        assert!(template.related_objects.contains(&object(Compliance::NonCompliant)));
        assert_eq!(observed.policies[0].compliant, Some(Compliance::NonCompliant));
    }
}

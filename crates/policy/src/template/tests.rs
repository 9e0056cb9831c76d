use serde_json::json;

use super::*;

fn library(query: &Query) -> Result<Arc<Json>, Miss> {
    let node = |roles: &[&str]| {
        let labels = Json::from_iter(roles.iter().map(|role| (format!("node-role.kubernetes.io/{role}"), "")));
        json!({"metadata": {"name": roles[0], "labels": labels}})
    };
    Ok(Arc::new(match (query.kind.as_str(), query.name.as_str()) {
        ("", _) => json!({"ManagedClusterName": "oslo", "ManagedClusterLabels": {"zone": "z1"}}),
        ("ConfigMap", "site") => {
            json!({"data": {"vlan": "0x10", "ports": "[\"a\", \"b\"]", "text": "it's: \"x\" #1\nb: \\c"}})
        }
        ("Secret", "login") => json!({"metadata": {"uid": "u"}, "data": {"password": "aHVudGVyMg=="}}),
        ("ClusterClaim", "id") => json!({"spec": {"value": "7"}}),
        ("Node", "") => json!({"items": [node(&["infra", "worker"]), node(&["master", "infra"])]}),
        _ => Json::Null,
    }))
}

fn finish<T>(program: Result<Program, Fault>, run: impl Fn(&Program) -> Result<T, Failure>) -> Result<T, String> {
    run(&program.map_err(|fault| fault.message)?).map_err(|failure| match failure {
        Failure::Fault(fault) => fault.message,
        Failure::NotYet(query) => panic!("{query:?}"),
    })
}

fn text(source: &str) -> Result<String, String> {
    finish(Program::of_text(source), |program| program.text(&mut library, Time(86_400)).0)
}

fn object(source: Json, side: Side) -> Result<Json, String> {
    finish(Program::of_object(&source, side), |program| program.value(&mut library, Time(0)).0)
}

/// Each line is an action, `=>`, and its output.
fn table(lines: &str) {
    for (action, expected) in lines.lines().filter_map(|line| line.split_once(" =>")) {
        assert_eq!(text(&format!("{{{{ {} }}}}", action.trim())), Ok(expected.trim().into()), "{action}");
    }
}

#[test]
fn the_language_is_gos() {
    table(
        r#"
        $x := 1 }}{{ if true }}{{ $x = 2 }}{{ $y := 3 }}{{ end }}{{ $x => 2
        range $k, $v := dict "b" 1 "a" 2 }}{{ $k }}{{ $v }}{{ end => a2b1
        range list 1 2 3 4 }}{{ if eq . 2 }}{{ continue }}{{ else if eq . 4 }}{{ break }}{{ end }}{{ . }}{{ end => 13
        range list }}x{{ else }}none{{ end => none
        with .ManagedClusterLabels }}{{ .zone }} {{ $.ManagedClusterName }}{{ end => z1 oslo
        "a" -}}  {{- /* note */ -}} {{ `"b"` => a"b"
        and 1 "" (fail "x") | printf "%q" }}{{ or 0 "y" (fail "x") => ""y
        define "t" }}<{{ . }}>{{ end }}{{ template "t" 1 => <1>
        .ManagedClusterLabels.absent.deeper => <no value>
        index .ManagedClusterLabels "absent" =>
        index (dict) "absent" => <no value>
        eq 3 1 2 3 }} {{ ne "a" "b" }} {{ lt 1 2.5 }} {{ not "" }} {{ len "abc" => true true true true 3
        printf "%s-%03d-%v" "a" 7 (list 1 "b") }} {{ print 1 2 "x" (dict "k" true) => a-007-[1 b] 1 2xmap[k:true]
        "#,
    );
}

#[test]
fn functions_behave_as_in_ocm_and_sprig() {
    table(
        r#"
        fromConfigMap "n" "site" "vlan" | toInt }} {{ fromConfigMap "n" "site" "absent" | len => 16 0
        list (toInt "010") (toInt "2.9") (toInt "") (toInt "x") (toInt "-0b11") (toInt "0") (atoi "010") => [8 2 0 0 -3 0 10]
        list (toBool "T") (toBool "yes") (toBool "1") => [true false true]
        fromSecret "n" "login" "password" }} {{ fromSecret "n" "login" "password" | base64dec => aHVudGVyMg== hunter2
        copySecretData "n" "login" => {"password":"aHVudGVyMg=="}
        b64dec "a!" }} {{ b64enc "a" => illegal base64 data at input byte 1 YQ==
        fromClusterClaim "id" }}{{ lookupClusterClaim "absent" => 7
        empty (lookup "v1" "ConfigMap" "n" "absent") }} {{ (lookup "v1" "ConfigMap" "n" "site").data.vlan => true 0x10
        range (lookup "v1" "Node" "" "" "node-role.kubernetes.io/master").items }}{{ .metadata.name }}{{ end => master
        (getNodesWithExactRoles "infra").items | len }} {{ hasNodesWithExactRoles "master" => 1 false
        trimAll "$" "$5$" }}{{ trim " a " }}{{ trimPrefix "a" "ab" }}{{ trimSuffix "b" "ab" }}{{ nospace "c d" => 5abacd
        replace "a" "b" "aca" | upper }} {{ cat "a" 1 nil "b" }} {{ title "a b" }} {{ repeat 2 "x" => BCB a 1 b A B xx
        trunc 2 "abc" }} {{ trunc -2 "abc" }} {{ substr 1 -1 "abc" }} {{ abbrev 5 "abcdefg" }} {{ trunc 1 "é" | len => ab bc bc ab... 0
        (split "." "a.b")._1 }}{{ (splitn "." 2 "a.b.c")._1 }}{{ splitList "," "x,y" | join "+" => bb.cx+y
        quote "a\"" 1 }} {{ squote "b" }} {{ snakecase "FooBar" }} {{ camelcase "foo_bar" => "a\"" "1" 'b' foo_bar FooBar
        contains "b" "abc" }} {{ hasPrefix "a" "abc" }} {{ has 2 (list 1 2) }} {{ hasKey (dict "a" 1) "b" => true true true false
        default "d" "" }}{{ default "d" "v" }}{{ coalesce "" 0 "c" }}{{ ternary "y" "n" false => dvcn
        $d := dict "a" 1 "b" 2 }}{{ $_ := set $d "c" 3 }}{{ $_ = unset $d "a" }}{{ $d | toJson => {"b":2,"c":3}
        $m := lookup "v1" "ConfigMap" "n" "site" }}{{ $_ := set $m.data "vlan" "1" }}{{ pick $m.data "vlan" => map[vlan:1]
        merge (dict "a" (dict "x" 1)) (dict "a" (dict "x" 2 "y" 3)) | toRawJson => {"a":{"x":1,"y":3}}
        mergeOverwrite (dict "a" 1) (dict "a" 2) }} {{ dig "a" "b" "no" (dict "a" (dict)) }} {{ keys (dict "k" 1) => map[a:2] no [k]
        append (list 1) 2 }}{{ slice (list 1 2 3) 1 2 }}{{ mustUniq (list 1 1 2) }}{{ without (list 1 2) 1 => [1 2][2][1 2][2]
        list "b" "a" | sortAlpha }}{{ concat (list 1) (list 2) | reverse }}{{ compact (list "" 1) | first => [a b][2 1]1
        toJson "<" }}{{ toRawJSON "<" }}{{ (fromJson "{\"a\":[1]}").a }}{{ (fromYaml "a: b").a }} {{ toYaml (dict "a" 1) => "\u003c""<"[1]b a: 1
        add 1 "2" 3 }} {{ sub 1 2 }} {{ div 7 2 }} {{ mod 7 2 }} {{ max 1 5 }} {{ addf 0.1 0.2 }} {{ round 1.256 2 => 6 -1 3 1 5 0.3 1.26
        until 3 }}{{ untilStep 6 0 -3 }}{{ seq 2 4 => [0 1 2][6 3]2 3 4
        regexMatch "^a.$" "ab" }} {{ regexReplaceAll "(\\d+)" "n12" "<${1}>" }} {{ regexFindAll "\\d" "1a2" -1 => true n<12> [1 2]
        (semver "v4.14.2-rc.1").Minor }} {{ (semver "4.9").Compare (semver "4.10") => 14 -1
        now | date "2006-01-02T15:04:05Z07:00" }} {{ toDate "2006-01-02" "1970-01-03" | dateModify "-1h" | unixEpoch => 1970-01-02T00:00:00Z 169200
        sha256sum "" | trunc 8 }} {{ randAlphaNum 9 | len }} {{ uuidv4 | len }} {{ kindIs "map" (dict) }} {{ base "a/b.c" => e3b0c442 9 36 true b.c
        "#,
    );
}

#[test]
fn version_ranges_are_sprigs() {
    for (range, inside, outside) in [
        (">=4.14.0", "4.14.0", "4.15.0-rc.1"),
        (">= 4.14.0-0, <4.16", "4.15.0-rc.1", "4.16.0"),
        ("4.14.x || ~4.16.2", "4.16.9", "4.15.0"),
        ("^0.2.1", "0.2.5", "0.3.0"),
        (">4.14", "4.15.0", "4.14.9"),
        ("4.12 - 4.14", "4.14.9", "4.11.9"),
    ] {
        let compared = text(&format!(
            "{{{{ semverCompare {range:?} {inside:?} }}}} {{{{ semverCompare {range:?} {outside:?} }}}}"
        ));
        assert_eq!(compared, Ok("true false".into()), "{range}");
    }
}

#[test]
fn only_a_field_that_asks_for_a_type_loses_its_quotes() {
    let source = json!({
        "a": "{{ $n := 7 }}{{ $n | toInt }}", "b": "{{ $n }}", "c": "x{{ $n | toInt }}", "d": ["{{ $n | toInt }}"],
        "e": "{{ toInt \"7\" }}", "f": "{{ fromConfigMap \"n\" \"site\" \"ports\" | toLiteral }}", "g": "{{ \"\" | toLiteral }}",
        "h": "{{ copySecretData \"n\" \"login\" }}", "i": "{{ \"true\" | toBool }}\n", "k{{ $n }}": ["yes", 1.5, {}, null, "\u{85}"],
    });
    let expected = json!({
        "a": 7, "b": "7", "c": "x7", "d": ["7"], "e": "7", "f": ["a", "b"], "g": null, "h": {"password": "aHVudGVyMg=="},
        "i": true, "k7": ["yes", 1.5, {}, null, "\u{85}"],
    });
    assert_eq!(object(source, Side::Cluster), Ok(expected));
    let raw = Program::of_yaml("- {a: '{{ 1 }}', b: '{{ 2 | toInt }}'}\n- c: \"{{ \"3\" | toInt }}\"", Side::Cluster);
    assert_eq!(finish(raw, |it| it.value(&mut library, Time(0)).0), Ok(json!([{"a": "1", "b": 2}, {"c": 3}])));
}

#[test]
fn a_value_stays_text_in_its_field() {
    let (read, value) = (r#"fromConfigMap "n" "site" "text""#, "it's: \"x\" #1\nb: \\c");
    let source = json!({"a": {
        "line": format!("<{{{{ {read} }}}}>"), "block": format!("{{{{ {read} }}}}\nend\n"),
        "padded": format!("k:\n  {{{{ {read} | autoindent }}}}"), "counted": format!("k:\n  {{{{ {read} | indent 6 }}}}"),
    }});
    let nested = format!("k:\n  {}", value.replace('\n', "\n  "));
    let expected = json!({"a": {"line": format!("<{value}>"), "block": format!("{value}\nend\n"), "padded": nested, "counted": nested}});
    assert_eq!(object(source, Side::Cluster), Ok(expected));
}

#[test]
fn the_hub_leaves_cluster_actions_alone_and_indents_from_the_object() {
    let wrap = |data: Json| json!({"spec": {"object-templates": [{"objectDefinition": {"data": data}}]}});
    let source = wrap(json!({
        "a": r#"{{ fromConfigMap "n" "{{hub .ManagedClusterName hub}}" "k" | toInt }}"#,
        "b": "x:\n  {{hub \"1\\n2\" | indent 6 hub}}\n", "c": "a  {{hub- \"b\" -hub}}  c",
    }));
    let expected =
        wrap(json!({"a": r#"{{ fromConfigMap "n" "oslo" "k" | toInt }}"#, "b": "x:\n  1\n  2\n", "c": "abc"}));
    assert_eq!(object(source, Side::Hub), Ok(expected));
}

#[test]
fn faults_and_runaways_are_named() {
    for (source, error) in [
        (
            r#"{{ if false }}{{ fromConfigMapp }}{{ end }}"#,
            r#"function "fromConfigMapp" not defined; did you mean fromConfigMap?"#,
        ),
        (r#"{{ if false }}{{ $a := 1 }}{{ end }}{{ $a }}"#, r#"undefined variable "$a""#),
        (r#"{{ env "HOME" }}"#, "not defined"),
        (r#"{{ protect "a" }}"#, "not defined"),
        (r#"{{ .ObjectName }}"#, "can't evaluate field ObjectName"),
        (r#"{{ index .ManagedClusterLabels.absent "a" }}"#, "index of untyped nil"),
        (
            "\n{{ fromConfigMap \"n\" \"absent\" \"k\" }}",
            r#"tmpl:2: error calling fromConfigMap: configmaps "absent" not found"#,
        ),
        (r#"{{ fromConfigMap "" "site" "k" }}"#, "a namespace must be given"),
        (r#"{{ fromClusterClaim "absent" }}"#, "not found"),
        (r#"{{ "a\nb" | toLiteral }}"#, "new lines are not allowed"),
        (r#"{{ fromSecret "n" "login" "password" | b64dec | fail }}"#, "error calling fail: ***"),
        (r#"{{ range 100000000 }}{{ end }}"#, "runaway loop"),
        (r#"{{ until 9000000000 }}"#, "runaway loop"),
        (r#"{{ $l := list }}{{ range 64 }}{{ $l = list $l $l }}{{ end }}{{ $l }}"#, "runaway loop"),
        (r#"{{ $s := "x" }}{{ range 64 }}{{ $s = print $s $s }}{{ end }}"#, "2 MiB"),
        (r#"{{ repeat 9000000000 "x" }}"#, "2 MiB"),
        (r#"{{ printf (repeat 9999 "%9999[1]s") "x" }}"#, "2 MiB"),
        (r#"{{ range 99999 }}a long enough line of text{{ end }}"#, "2 MiB"),
        (r#"{{ $l := list }}{{ range 9999 }}{{ $l = list $l }}{{ end }}"#, "100 levels"),
        (r#"{{ $d := dict }}{{ set $d "d" $d }}"#, "holds itself"),
        (r#"{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#, "nested blocks"),
        (r#"{{ range 2000 }}{{ $_ := lookup "v1" "Pod" "n" (toString .) }}{{ end }}"#, "1000 look-ups"),
    ] {
        let found = text(source).unwrap_err();
        assert!(found.contains(error), "{source}: {found}");
    }
    let fault =
        Program::of_object(&json!({"a": 1, "b": [{"c": "x\n{{ nope }}"}], "d": "{{ 1 }}"}), Side::Cluster).unwrap_err();
    assert_eq!((fault.path.as_str(), fault.line), (".b[0].c", 1));
}

use clawstore::ops::read::Recall;
use fastrand::Rng;

use super::*;

fn remembering(sandbox: &Sandbox) {
    sandbox.config(
        json!({"agents": {"defaults": {"memorySearch": {"rememberAcrossConversations": true}}}}),
    );
}

/// A made-up session, and what the rules say of it.
struct Made {
    rest: String,
    row: Value,
    forked_from: Option<usize>,
    is_private: bool,
}

fn make(random: &mut Rng, earlier: &[Made]) -> Made {
    const PRIVATE: [&str; 5] =
        ["direct:", "tg:direct:", "tg:work:dm:", "tg:direct:1:thread:", "explicit:"];
    #[rustfmt::skip]
    const OTHER: [&str; 10] = [
        "tg:group:", "slack:channel:c:thread:", "tg:group:direct:", "tg:GROUP:1:topic:", "cron:", "hook:",
        "subagent:", "direct:1:heartbeat:", "mystery-", "acp:direct:",
    ];
    let mut is_private = random.u8(..4) > 0;
    let prefix = if is_private { PRIVATE[random.usize(..5)] } else { OTHER[random.usize(..10)] };
    let (mut row, mut forked_from) = (json!({"chatType": "direct"}), None);
    let parent = (!earlier.is_empty()).then(|| random.usize(..earlier.len()));
    let key_of = |parent: usize| format!("agent:main:{}", earlier[parent].rest);
    let taints = [
        ("chatType", json!("group")),
        ("origin", json!({"chatType": "channel"})),
        ("groupId", json!("g")),
        ("spawnedBy", json!("agent:main:main")),
        ("forkedFromParent", json!(true)),
        ("parentSessionKey", json!("agent:other:direct:1")),
    ];
    match (random.usize(..20), parent) {
        (taint @ ..6, _) => (row[taints[taint].0], is_private) = (taints[taint].1.clone(), false),
        (how @ ..14, Some(parent)) => {
            is_private &= earlier[parent].is_private;
            match how % 3 {
                0 => row["parentSessionKey"] = key_of(parent).into(),
                1 => row["forkSource"] = json!({"sessionKey": key_of(parent)}),
                _ => forked_from = Some(parent),
            }
        }
        _ => {}
    }
    Made { rest: format!("{prefix}{}", earlier.len()), row, forked_from, is_private }
}

#[test]
fn recall_never_crosses_a_privacy_boundary() {
    let mut recalled = 0;
    for seed in 0..4 {
        let (mut random, mut all) = (Rng::with_seed(seed), Vec::new());
        (0..30).for_each(|_| all.push(make(&mut random, &all)));
        let fill = |install: &Install| {
            remembering(install);
            for (number, made) in all.iter().enumerate() {
                let id = format!("s{number}");
                let mut lines = transcript(&id, &[&format!("word {number}")]);
                if let Some(parent) = made.forked_from {
                    lines = lines.replacen(
                        '{',
                        &format!(r#"{{"parentSession":"/old/s{parent}.jsonl","#),
                        1,
                    );
                }
                install.start(&made.rest, &id, made.row.clone(), &lines);
            }
        };
        for install in everywhere(fill) {
            let target = &install.targets()[0];
            let unrelated = clawstore::openclaw::Install::at(install.path("elsewhere")).unwrap();
            for (number, asker) in all.iter().enumerate() {
                let key = format!("agent:main:{}", asker.rest);
                let found = match target.recall(unrelated.config(), &key, "word", 100).unwrap() {
                    Recall::Found(found) => Some(
                        found.iter().map(|(_, hit)| hit.excerpt[5..].parse().unwrap()).collect(),
                    ),
                    _ => None,
                };
                let allowed =
                    (0..all.len()).filter(|&other| other != number && all[other].is_private);
                let allowed: std::collections::BTreeSet<usize> = allowed.collect();
                recalled += if asker.is_private { allowed.len() } else { 0 };
                assert_eq!(found, asker.is_private.then_some(allowed), "seed {seed}: {key}");
            }
        }
    }
    assert!(recalled > 500);
}

#[test]
fn only_what_is_kept_and_was_said_in_private_is_ranked() {
    let sandbox = Sandbox::new();
    sandbox.session("direct:me", "me", 0, &["dentist"]);
    sandbox.session("direct:a", "a", 0, &["the the the plan", "see the Dentist on Friday", "no"]);
    sandbox.session("direct:shared", "shared", 0, &["dentist shared"]);
    sandbox.edit_index(|rows| {
        rows["agent:main:direct:a"]["usageFamilySessionIds"] = json!(["old", "gone", "both"]);
        rows["agent:main:tg:group:2"] = json!({"sessionId": "g2", "previousSessionId": "both"});
        rows["agent:main:tg:group:1"] = rows["agent:main:direct:shared"].clone();
        rows["agent:other:direct:1"] = json!({"sessionId": "other", "updatedAt": 1});
    });
    sandbox.put("old.jsonl.reset.2026-01-02T00-00-00.000Z", transcript("old", &["the dentist"]));
    for name in
        ["gone.jsonl.deleted.2026-01-02T00-00-00.000Z", "orphan.jsonl", "other.jsonl", "both.jsonl"]
    {
        sandbox
            .put(name, transcript(name.split('.').next().unwrap(), &[&format!("dentist {name}")]));
    }
    let recall = || sandbox.ok(&arguments("recall --session-key direct:me the dentist --json"));
    assert_eq!(recall().json()["status"], "off");

    let own = json!({"main": {"memorySearch": {"rememberAcrossConversations": false}}});
    let on = json!({"search": {"rememberAcrossConversations": true}});
    sandbox.config(json!({"memory": on, "agents": {"entries": own}}));
    assert_eq!(recall().json()["status"], "off");

    sandbox.config(json!({"agents": {"entries": {"main": {"memory": on}}}}));
    let before = sandbox.files();
    assert_eq!(
        recall().each("hits", "excerpt"),
        ["the dentist", "see the Dentist on Friday", "the the the plan"]
    );
    assert_eq!(sandbox.files(), before);
}

#[test]
fn recall_leaves_out_excluded_messages_and_a_main_session_that_hears_groups() {
    let sandbox = Sandbox::new();
    sandbox.session("direct:me", "me", 0, &["hello"]);
    sandbox.session("main", "m", 0, &["dentist in main"]);
    sandbox.session("direct:a", "a", 0, &["dentist said", "dentist excluded"]);
    let marked = r#""excludeFromContext":true,"role":"assistant""#;
    let text = std::fs::read_to_string(sandbox.file("a.jsonl")).unwrap();
    sandbox.put("a.jsonl", text.replace(r#""role":"assistant""#, marked));
    sandbox.edit_index(|rows| rows["agent:main:main"]["chatType"] = "direct".into());
    let recalled = |scope: &str| {
        let search = json!({"memorySearch": {"rememberAcrossConversations": true}});
        sandbox.config(json!({"agents": {"defaults": search}, "session": {"groupScope": scope}}));
        sandbox
            .ok(&arguments("recall --session-key direct:me dentist --json"))
            .each("hits", "excerpt")
    };
    assert_eq!(recalled("per-group"), ["dentist said", "dentist in main"]);
    assert_eq!(recalled("main"), ["dentist said"]);
}

#[test]
fn what_openclaw_was_told_to_forget_is_not_recalled_even_once_its_database_is_gone() {
    let sandbox = Sandbox::new();
    sandbox.config(
        json!({"agents": {"defaults": {"memorySearch": {"rememberAcrossConversations": true}}}}),
    );
    let database =
        crate::agent_database::AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", 23);
    for id in ["a", "b", "c"] {
        let row = json!({"sessionId": id, "updatedAt": 1, "chatType": "direct"});
        database.put_row(&format!("agent:main:explicit:{id}"), id, &row.to_string());
        crate::sandbox::transcript(id, &[&format!("dentist {id}")])
            .lines()
            .for_each(|event| database.append(id, event));
    }
    let recalled = || {
        sandbox
            .run(&["sessions", "recall", "--session-key", "explicit:a", "dentist", "--json"])
            .each("hits", "sessionId")
    };
    assert_eq!(recalled().len(), 2);
    database.forget("b");
    assert_eq!(recalled(), ["c"]);
    sandbox.migrate();
    drop(database);
    std::fs::remove_dir_all(sandbox.path(".openclaw/agents/main/agent")).unwrap();
    assert_eq!(recalled(), ["c"]);
}

#[test]
fn a_question_finds_the_answer_beside_its_words_and_nothing_that_the_chat_did_not_see() {
    let model = |text: &str| json!({"role": "assistant", "content": text});
    let mut instead = user("What is there to do?");
    instead["parentId"] = "e2".into();
    let trip = [
        user("We hiked last weekend"),
        model("<think>Mia hikes</think>Where to?"),
        user("Mia led us up Ben Lomond"),
        user("Mia hiking, rewound"),
        instead,
        user("Sender: ⟦openclaw:ctx⟧\n```json\n{\"name\":\"Mia\"}\n```\n\nBye"),
        user("[cron:j1 Mia] Go hiking"),
    ];
    let fill = |install: &Install| {
        remembering(install);
        install.start("direct:me", "me", json!({}), &entries("me", &[user("Hi")]));
        install.start("direct:a", "a", json!({}), &entries("a", &trip));
        install.start("direct:b", "b", json!({}), &entries("b", &[user("Mia called")]));
    };
    for install in everywhere(fill) {
        let found =
            install.sessions_json("recall --session-key direct:me Where did Mia go hiking?");
        assert_eq!(
            each(&found["hits"], "excerpt"),
            ["Mia led us up Ben Lomond", "We hiked last weekend", "Mia called"]
        );
    }
}

#[test]
fn among_very_many_matches_an_old_rare_one_is_found_and_groups_crowd_nothing_out() {
    let sandbox = Sandbox::new();
    remembering(&sandbox);
    let mut rows = json!({});
    let mut add = |rest: String, id: String, text: String| {
        sandbox.put(&format!("{id}.jsonl"), transcript(&id, &[&text]));
        rows[format!("agent:main:{rest}")] = json!({"sessionId": id, "updatedAt": 1});
    };
    for number in 0..200 {
        add(format!("direct:{number}"), format!("d{number}"), format!("lunch {number}"));
        add(format!("tg:group:{number}"), format!("g{number}"), format!("lunch in Porto {number}"));
    }
    add("direct:z".into(), "z".into(), "lunch at the Porto office".into());
    sandbox.index(rows);
    sandbox.migrate();
    let found = sandbox.ok(&arguments("recall --session-key direct:0 lunch porto --json"));
    let sessions = found.each("hits", "sessionId");
    assert_eq!((sessions.len(), sessions[0].as_str()), (5, "z"));
    assert!(sessions[1..].iter().all(|id| id.starts_with('d')), "{sessions:?}");
}

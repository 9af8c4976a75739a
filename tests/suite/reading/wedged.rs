//! Sessions that a provider refuses although their structure is sound.

use serde_json::{Value, json};

use super::as_people_saw_it::{assistant, install, user};

fn refused(why: &str) -> Value {
    json!({"role": "assistant", "content": [], "stopReason": "error", "errorMessage": why})
}

#[test]
fn the_last_error_chooses_the_mend_and_all_that_was_said_stays() {
    let text = |text: &str| json!({"type": "text", "text": text});
    let image =
        |len: usize| json!({"type": "image", "mimeType": "image/png", "data": "A".repeat(len)});
    let call = assistant(json!([{"type": "toolCall", "id": "c", "name": "exec", "arguments": {}}]));
    let result = json!({"role": "toolResult", "toolCallId": "c", "content": [text("done")]});
    let thought = assistant(
        json!([{"type": "thinking", "thinking": "Hm", "thinkingSignature": "c2ln"}, text("said")]),
    );
    let talk = [
        user(json!([text("asked"), image(6 << 20), image(8), text(" ")])),
        thought,
        call.clone(),
        call.clone(),
        result.clone(),
        call,
        result,
    ];
    let marks =
        ["c2ln", r#""type":"image""#, r#""text":" ""#, r#""id":"c""#, r#""toolCallId":"c""#];
    // Without an error about ids, the call that has no result gets one.
    for (error, counts) in [
        ("Invalid `signature` in `thinking` block", [0, 2, 1, 3, 3]),
        ("image exceeds 5 MB maximum", [1, 1, 1, 3, 3]),
        ("text content blocks must contain non-whitespace text", [1, 2, 0, 3, 3]),
        ("`tool_use` ids must be unique", [1, 2, 1, 1, 1]),
    ] {
        let sandbox = install(&[&talk[..], &[refused(error)]].concat());
        let before = sandbox.export()["3f9a1c20.jsonl"].clone();
        let kept_as = sandbox.ok(&["sessions", "repair", "main", "--json"]).json()["keptAs"].take();
        let mended = sandbox.ok(&["sessions", "show", "main", "--format", "jsonl"]).stdout;
        assert_eq!(marks.map(|mark| mended.matches(mark).count()), counts, "{error}");
        assert!(
            mended.contains("asked")
                && mended.contains("said")
                && mended.matches("done").count() == 2
        );
        assert!(sandbox.export()[kept_as.as_str().unwrap()] == before);
        assert_eq!(
            sandbox.ok(&["sessions", "repair", "main", "--json"]).json()["mends"],
            json!([]),
            "{error}"
        );
    }
}

#[test]
fn doctor_names_a_session_that_only_fails_and_repair_says_what_to_try() {
    let failing =
        [user("a"), refused("prompt is too long"), user("b"), refused("prompt is too long")];
    let sandbox = install(&failing);
    for args in [&["doctor", "--json"][..], &["doctor", "--fix", "--json"], &["doctor", "--json"]] {
        assert_eq!(sandbox.ok(args).warnings(), ["turns_failing"]);
    }
    let advice = sandbox.ok(&["sessions", "repair", "main"]).stdout;
    assert_printed!(advice, @r"
    There is nothing to mend in agent:main:main, but its last turn failed:
      prompt is too long
    The conversation is too long for the model. Shorten it with: clawstore sessions compact agent:main:main
    ");

    let answered = install(&[&failing[..], &[user("c"), assistant("fine")]].concat());
    assert_eq!(answered.ok(&["doctor", "--json"]).warnings(), [""; 0]);
    assert_printed!(answered.ok(&["sessions", "repair", "main"]).stdout, @"agent:main:main needs no repair.");
}

/// The messages that a repair leaves of `talk`, which failed with `error`.
fn mended(talk: &[Value], error: &str) -> Vec<Value> {
    let notice = json!({"role": "assistant", "model": "delivery-mirror", "content": "It failed."});
    let sandbox = install(&[talk, &[refused(error), notice]].concat());
    let repair = || sandbox.ok(&["sessions", "repair", "main", "--json"]).json();
    assert_eq!(repair()["nextStep"], Value::Null, "{error}");
    assert_eq!(repair()["mends"], json!([]), "{error}");
    let mut shown = sandbox.ok(&["sessions", "show", "main", "--json"]).json();
    let entries = shown["entries"].as_array_mut().unwrap();
    entries.iter_mut().map(|entry| entry["message"].take()).collect()
}

fn call(id: &str, name: &str, arguments: Value) -> Value {
    json!({"type": "toolCall", "id": id, "name": name, "arguments": arguments})
}

fn result(id: &str, name: &str, text: &str) -> Value {
    json!({"role": "toolResult", "toolCallId": id, "toolName": name, "content": text})
}

#[test]
fn refused_reasoning_goes_with_all_that_refers_to_it() {
    let mut signed = call("call_1|fc_9", "exec", json!({}));
    signed["thoughtSignature"] = "c2ln".into();
    let thought = json!({"type": "thinking", "thinking": "Hm", "thinkingSignature": "rs_9"});
    let text = json!({"type": "text", "text": "So.", "textSignature": "msg_9"});
    let talk = [assistant(json!([thought, text, signed])), result("call_1|fc_9", "exec", "ok")];
    for error in ["Corrupted thought signature.", "404 Item with id 'rs_9' not found"] {
        let left = json!([{"type": "text", "text": "So."}, call("call_1", "exec", json!({}))]);
        assert_eq!(mended(&talk, error)[..2], [assistant(left), result("call_1", "exec", "ok")]);
    }
}

#[test]
fn a_refused_call_is_mended_and_keeps_its_result() {
    let talk = [
        assistant(json!([call("", "web search", json!("{\"q\":1}")), call("", "", json!("ls"))])),
        result("", "web search", "first"),
        result("", "", "second"),
    ];
    let left = mended(&talk, "messages.0.content.0.tool_use.id: String should match pattern");
    let id = |index: usize| &left[0]["content"][index]["id"];
    assert_eq!([id(0), id(1)], [&left[1]["toolCallId"], &left[2]["toolCallId"]]);
    assert!(id(0) != id(1) && left[2]["content"] == "second", "{left:?}");

    let talk = [assistant(json!([call("a", "web search", json!("ls"))])), result("a", "", "ok")];
    let left = mended(&talk, "Invalid 'input[1].name': string does not match pattern");
    assert_eq!([&left[0]["content"][0]["name"], &left[1]["toolName"]], ["web_search"; 2]);
    let left = mended(&talk, "tool_use.input: Input should be a valid dictionary");
    assert_eq!(left[0]["content"][0]["arguments"], json!({"input": "ls"}));

    // The result that is added must answer the new id.
    let left = mended(&[assistant(json!([call("a.b", "exec", json!({}))]))], "bad tool_call_id");
    assert_eq!(left[0]["content"][0]["id"], left[1]["toolCallId"]);
}

#[test]
fn an_image_gets_the_type_of_its_bytes() {
    let image = |kind: &str, data: &str| json!({"type": "image", "mimeType": kind, "data": data});
    let png = "iVBORw0KGgoAAAANSUhEUg==";
    let talk = [user(json!([image("image/jpeg", png), image("image/heic", "AAAAGGZ0eXBoZWlj")]))];
    let left =
        mended(&talk, "messages.402.content.0: Image does not match the provided media type");
    assert_eq!(left[0]["content"][0], image("image/png", png));
    assert_eq!(left[0]["content"][1]["type"], "text");
}

#[test]
fn a_mend_of_something_else_does_not_hide_the_error() {
    let talk = [assistant(json!([call("a", "exec", json!({}))])), refused("prompt is too long")];
    insta::assert_snapshot!(install(&talk).ok(&["sessions", "repair", "main", "--dry-run"]).stdout, @r"
    Would mend 1 fault in agent:main:main:
      record 2: a tool call has no result; one is added that says it may not have run
    Nothing was changed.
    Its last turn failed with an error that these repairs may not cure:
      prompt is too long
    The conversation is too long for the model. Shorten it with: clawstore sessions compact agent:main:main
    ");
}

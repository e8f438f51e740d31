//! What `--dry-run` finds out about a local model without loading it.

use serde_json::{Value, json};

use crate::project::Project;

const COMMIT: &str = "0123456789012345678901234567890123456789";

fn change_config(project: &Project, folder: &str, key: &str, value: Value) {
    let path = format!("{folder}/config.json");
    let mut config: Value = serde_json::from_str(&project.read(&path)).unwrap();
    config[key] = value;
    project.write(&path, config.to_string());
}

#[test]
fn a_dry_run_refuses_a_checkpoint_that_cannot_load() {
    let project = Project::new();
    let line = "run intents --dry-run --executor ./tiny --policy ./tiny";
    for (key, value, cause) in [
        ("model_type", json!("qwen3_5"), "the architecture `qwen3_5`"),
        ("rope_scaling", json!({"type": "longrope"}), "`longrope`"),
        ("tie_word_embeddings", json!(false), "lack `lm_head.weight`"),
        ("intermediate_size", json!(64), "has shape [96, 32]"),
    ] {
        coevo_trainer::write_tiny_checkpoint(&project.path("tiny"), 1).unwrap();
        change_config(&project, "tiny", key, value);
        let ran = project.run(line).exits(2);
        ran.says("cannot load `").says(cause).says("hint: ");
    }
    coevo_trainer::write_tiny_checkpoint(&project.path("tiny"), 1).unwrap();
    project.run(line).exits(0);
}

#[test]
fn a_dry_run_checks_as_much_of_a_hub_model_as_the_cache_has() {
    let project = Project::new();
    let model = format!("hf/org/tiny@{COMMIT}");
    let dry_run = || {
        let mut command = project.command(&format!(
            "run intents --dry-run --executor {model} --policy {model}"
        ));
        project.finish(command.env("HF_HUB_CACHE", project.path("hub")))
    };
    dry_run().exits(0).says("whether they can load");

    let snapshot = format!("hub/models--org--tiny/snapshots/{COMMIT}");
    let weights = format!("{snapshot}/model.safetensors");
    coevo_trainer::write_tiny_checkpoint(&project.path(&snapshot), 1).unwrap();
    dry_run().exits(0);
    // Another tool may have cached the weights and not the chat template.
    let template = format!("{snapshot}/tokenizer_config.json");
    let text = project.read(&template);
    std::fs::remove_file(project.path(&template)).unwrap();
    dry_run().exits(0);
    project.write(&template, text);
    project.write(&weights, "");
    dry_run().exits(2).says("is cut short");

    std::fs::remove_file(project.path(&weights)).unwrap();
    dry_run().exits(0);
    change_config(&project, &snapshot, "model_type", json!("gpt2"));
    let refused = dry_run().exits(2).says("the architecture `gpt2`");
    refused.says("`tinker/ORG/NAME");
}

//! A cleanup in the JSON that OpenClaw prints, with our additions.

use serde_json::{Value, json};

use super::Cleanup;
use crate::policy::{Action, MaintenanceMode};
use crate::store::Removal;

const COUNTS: [(Action, &str); 6] = [
    (Action::PruneMissing, "missing"),
    (Action::RetireDmScope, "dmScopeRetired"),
    (Action::PruneModelRun, "modelRunPruned"),
    (Action::PruneStale, "pruned"),
    (Action::CapOverflow, "capped"),
    (Action::PruneSelected, "selected"),
];

impl Cleanup {
    /// The report for one store. Without a `run` it is a preview.
    pub fn to_json(&self, agent_id: &str, mode: MaintenanceMode, run: Option<&Removal>) -> Value {
        let mut report = json!({
            "agentId": agent_id,
            "storePath": self.path.to_string_lossy(),
            "mode": mode,
            "dryRun": run.is_none(),
            "beforeCount": self.before_count,
            "afterCount": self.after_count(),
        });
        COUNTS.iter().for_each(|(action, name)| report[name] = self.count(*action).into());
        report["wouldMutate"] = self.changes_anything().into();
        report["unreferencedArtifacts"] = json!({
            "scannedFiles": self.scanned_files,
            "removedFiles": self.unreferenced.count,
            "freedBytes": self.unreferenced.bytes,
            "olderThanMs": self.retention.prune_after_ms,
        });
        report["expired"] = json!({"count": self.expired.count, "freedBytes": self.expired.bytes});
        report["diskBudget"] = json!(self.budget);
        report["overLimit"] = self
            .over_limit
            .as_ref()
            .map(|over| json!({"setting": over.setting, "protected": over.protected}))
            .into();
        let keys: Value = self.removed.iter().map(|removed| removed.key.as_str()).collect();
        match run {
            None => report["wouldRemoveKeys"] = keys,
            Some(run) => {
                report["applied"] = true.into();
                report["appliedCount"] = self.after_count().into();
                report["runId"] = run.run_id.as_str().into();
                report["removedKeys"] = keys;
                report["reclaimedBytes"] = self.reclaimed_bytes.into();
            }
        }
        report
    }
}

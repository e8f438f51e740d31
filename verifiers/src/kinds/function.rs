//! `function`: a scorer in the process of a user of the Python API. It is sent only data.
//!
//! It is reached as a service, so its replies are stored, and a replay does not need it.

use async_trait::async_trait;
use coevo_core::Result;
use coevo_core::abi::{HostError, ServiceRequest};
use coevo_core::json::Json;
use coevo_core::service::verifier::Verdict;
use coevo_core::web::SCORE_FUNCTION;

use super::{About, Case, Kind, script};
use crate::Task;
use crate::fields::FieldValue;

pub const KIND: &str = "function";

struct Function;

pub fn build(_: &Task) -> Result<Box<dyn Kind>> {
    Ok(Box::new(Function))
}

#[async_trait]
impl Kind for Function {
    fn about(&self) -> About {
        About {
            range: None,
            needs_answer: false,
            ..About::default()
        }
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let arguments = (&case.record.fields, output);
        let request = ServiceRequest {
            service: SCORE_FUNCTION.into(),
            body: Some(Json::of(&arguments).to_string()),
            ..ServiceRequest::default()
        };
        // The label leaves out the harness, so one output has one score, whichever harness gave it.
        let label = case.item_hash.clone();
        Ok(match case.kernel.web.send(&request, label).await? {
            Ok(reply) => script::returned(serde_json::from_str(&reply.text).unwrap_or_default()),
            Err(HostError::Denied(why) | HostError::Invalid(why) | HostError::Failed(why)) => {
                script::failed(&why)
            }
        })
    }
}

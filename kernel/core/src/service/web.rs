//! A task's `[services]`: the user's own servers, which the task's scripts may call.

use async_trait::async_trait;

use crate::Result;
use crate::abi::{HostError, ServiceReply, ServiceRequest};

/// A service's reply, or why this one request has none.
pub type ServiceAnswer = Result<ServiceReply, HostError>;

#[async_trait]
pub trait WebService: Send + Sync {
    /// Sends `request`. An error means that the service is down, which is never stored.
    async fn send(&self, request: &ServiceRequest) -> Result<ServiceAnswer>;
}

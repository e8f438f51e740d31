//! The cache: replies that one command paid for, kept so that another need not.

use super::model::Completion;

/// Replies by key. Nothing depends on a cache, so none of its faults is an error: it tells the user
/// itself, and then lacks the reply or drops it.
pub trait ReplyCache: Send + Sync {
    fn get(&self, key: &str) -> Option<Completion>;
    /// Keeps `completion`, unless `key` already has a reply.
    fn put(&self, key: &str, completion: &Completion);
}

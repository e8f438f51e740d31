//! Dividing what is left of `limits.tokens` among the requests of one `chat-many`.

/// The most output tokens that each request may have, so that together they have at most `left`.
/// `asked` holds each one's own limit. What a modest request leaves goes to the others.
pub(super) fn equal_share(asked: &[Option<u32>], left: u32) -> u32 {
    let mut modest: Vec<u32> = asked.iter().flatten().copied().collect();
    modest.sort_unstable();
    let mut left = left;
    let mut sharing = u32::try_from(asked.len()).unwrap_or(u32::MAX);
    for limit in modest {
        if sharing == 1 || limit > left / sharing {
            break;
        }
        left -= limit;
        sharing -= 1;
    }
    (left / sharing.max(1)).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_modest_request_leaves_goes_to_the_others() {
        assert_eq!(equal_share(&[Some(30_000); 16], 32_000), 2000);
        assert_eq!(equal_share(&[None, Some(900), Some(100)], 1000), 450);
        assert_eq!(equal_share(&[Some(10), Some(20)], 1000), 990);
        assert_eq!(equal_share(&[Some(5000)], 1000), 1000);
        assert_eq!(equal_share(&[None; 3], 2), 1);
    }
}

//! The image that an instance runs in, named so that Docker and Podman both find it.

const DOCKER_HUB: &str = "docker.io";
/// The part of an official image's name that says it was built for x86-64.
const OFFICIAL_X86_64: &str = "sweb.eval.x86_64.";

#[derive(Clone)]
pub struct Image {
    pub name: String,
}

impl Image {
    /// The official image of the instance `id`, for data that names none.
    pub fn official(id: &str) -> Self {
        let id = id.to_lowercase().replace("__", "_1776_");
        Self::published(&format!("swebench/{OFFICIAL_X86_64}{id}:latest"))
    }

    /// An image that the data names. Docker takes `owner/image` to be on Docker Hub, and Podman has
    /// to be told.
    pub fn published(name: &str) -> Self {
        let is_registry = |part: &str| part.contains(['.', ':']) || part == "localhost";
        let name = match name.split_once('/') {
            Some((owner, _)) if !is_registry(owner) => format!("{DOCKER_HUB}/{name}"),
            _ => name.into(),
        };
        Self { name }
    }

    /// The platform to ask for. Without it, an engine on Arm looks for an image that is not there.
    pub fn platform(&self) -> Option<&'static str> {
        self.name.contains(OFFICIAL_X86_64).then_some("linux/amd64")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_on_docker_hub_gains_a_registry() {
        let official = Image::official("Own__toy-1");
        assert_eq!(
            official.name,
            "docker.io/swebench/sweb.eval.x86_64.own_1776_toy-1:latest"
        );
        assert_eq!(official.platform(), Some("linux/amd64"));
        for name in ["ghcr.io/a/b", "host:5000/b", "localhost/b", "built.here:1"] {
            let image = Image::published(name);
            assert_eq!(image.name, name);
            assert_eq!(image.platform(), None);
        }
    }
}

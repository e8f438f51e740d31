//! How much memory this process can have, by the machine's size and its control groups' limits.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::native::machine::Memory;

/// Where one version of control groups keeps its figures.
struct Layout {
    root: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The fields of `memory.stat` that count cached files, which the kernel can drop.
    cached: [&'static str; 2],
    /// The file that has the field `oom_kill`.
    events: &'static str,
}

const VERSION_1: Layout = Layout {
    root: "/sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cached: ["total_active_file", "total_inactive_file"],
    events: "memory.oom_control",
};
const VERSION_2: Layout = Layout {
    root: "/sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
    cached: ["active_file", "inactive_file"],
    events: "memory.events",
};

struct Group {
    folder: PathBuf,
    layout: &'static Layout,
}

/// This process's control group, and then those above it. A container may show only the last.
static GROUPS: LazyLock<Vec<Group>> = LazyLock::new(|| {
    let mut groups = Vec::new();
    for line in read("/proc/self/cgroup").lines() {
        let fields: Vec<_> = line.splitn(3, ':').collect();
        let [_, controllers, path] = fields[..] else {
            continue;
        };
        let layout = match controllers {
            "" => &VERSION_2,
            _ if controllers.split(',').any(|name| name == "memory") => &VERSION_1,
            _ => continue,
        };
        for path in Path::new(path.trim_start_matches('/')).ancestors() {
            let folder = Path::new(layout.root).join(path);
            groups.push(Group { folder, layout });
        }
    }
    groups
});

impl Group {
    fn read(&self, file: &str) -> String {
        read(self.folder.join(file))
    }

    /// The group's memory, if it has a limit.
    fn memory(&self) -> Option<Memory> {
        let number = |file| self.read(file).trim().parse::<u64>().ok();
        let limit = number(self.layout.limit)?;
        let usage = number(self.layout.usage).unwrap_or(0);
        let stat = self.read("memory.stat");
        let cached = self.layout.cached.iter();
        let cached = cached.filter_map(|name| field(&stat, name)).sum();
        Some(Memory {
            total: limit,
            available: limit.saturating_sub(usage.saturating_sub(cached)),
        })
    }
}

/// The text of a file, which is empty if the file cannot be read.
fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// The number on the line of `text` whose first word is `name`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|word| *word == name)?;
        words.next()?.parse().ok()
    })
}

pub fn memory() -> Memory {
    let machine = read("/proc/meminfo");
    let bytes = |name| field(&machine, name).map_or(u64::MAX, |kibibytes| kibibytes << 10);
    let mut memory = Memory {
        total: bytes("MemTotal:"),
        available: bytes("MemAvailable:"),
    };
    for limited in GROUPS.iter().filter_map(Group::memory) {
        memory.total = memory.total.min(limited.total);
        memory.available = memory.available.min(limited.available);
    }
    memory
}

/// How many processes the kernel has killed for want of memory: in this process's control group if
/// that is known, and otherwise on the whole machine.
pub fn oom_kills() -> Option<u64> {
    let in_group = |group: &Group| field(&group.read(group.layout.events), "oom_kill");
    let on_machine = || field(&read("/proc/vmstat"), "oom_kill");
    GROUPS.iter().find_map(in_group).or_else(on_machine)
}

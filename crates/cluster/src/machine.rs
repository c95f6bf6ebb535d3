//! What the machine allows this process.

use std::path::Path;

/// For a machine that doesn't say.
const ASSUMED_BYTES: usize = 8 << 30;

/// The machine's memory, or the least that this process's control groups and their ancestors allow.
/// `root` is the folder that holds `proc` and `sys`.
pub fn available_memory(root: &Path) -> usize {
    let read = |file: &Path| std::fs::read_to_string(file).unwrap_or_default();
    let kilobytes = read(&root.join("proc/meminfo")).split_whitespace().nth(1).and_then(|text| text.parse().ok());
    let mut least = kilobytes.map_or(ASSUMED_BYTES, |kilobytes: usize| kilobytes << 10);
    for line in read(&root.join("proc/self/cgroup")).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        // A container may see its own group at the mount, whatever the group's name outside.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            least = least.min(read(&root.join(mount).join(group).join(file)).trim().parse().unwrap_or(usize::MAX));
        }
    }
    least
}

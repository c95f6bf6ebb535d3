//! The memory that the server may use follows its control groups.

use pando_cluster::available_memory;

fn available(groups: &str, limits: &[(&str, &str)]) -> usize {
    let root = tempfile::tempdir().unwrap();
    let machine = [("proc/meminfo", "MemTotal:  8 kB\nMemFree: 1 kB\n"), ("proc/self/cgroup", groups)];
    for (file, text) in machine.iter().chain(limits) {
        let path = root.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    available_memory(root.path())
}

#[test]
fn the_least_limit_of_the_group_and_its_ancestors_counts() {
    let service = "0::/system.slice/pando.service\n";
    let (own, parent) =
        ("sys/fs/cgroup/system.slice/pando.service/memory.max", "sys/fs/cgroup/system.slice/memory.max");
    assert_eq!(available(service, &[(own, "max\n"), ("sys/fs/cgroup/other/memory.max", "1\n")]), 8192);
    assert_eq!(available(service, &[(own, "5000\n"), (parent, "max\n")]), 5000);
    assert_eq!(available(service, &[(own, "5000\n"), (parent, "4000\n")]), 4000);
    assert_eq!(available(service, &[(own, "9000\n")]), 8192);
}

#[test]
fn a_container_sees_its_limit_at_the_mount_in_either_version() {
    assert_eq!(available("0::/\n", &[("sys/fs/cgroup/memory.max", "3000\n")]), 3000);
    let first_version = "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/\n";
    assert_eq!(available(first_version, &[("sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n")]), 2000);
}

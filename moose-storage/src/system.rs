//! How much memory the operating system lets this process have.

#![allow(unsafe_code)]

use std::path::Path;

/// The least of the machine's memory, the limits of this process's cgroups, and what `ulimit -v` and
/// `ulimit -d` leave. Swap does not count.
pub fn process_limit() -> u64 {
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let cgroup = cgroup_limit(Path::new("/sys/fs/cgroup"), &groups);
    let machine = system_value(libc::_SC_PHYS_PAGES).saturating_mul(page_bytes());
    cgroup.into_iter().chain(address_space_left()).fold(machine, u64::min)
}

/// Whether the system would grant `bytes` more.
pub(crate) fn can_map(bytes: usize) -> bool {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: the mapping is new, at an address that the system picks, and is removed unused.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0);
        start != libc::MAP_FAILED && libc::munmap(start, bytes) == 0
    }
}

fn system_value(name: libc::c_int) -> u64 {
    // SAFETY: `sysconf` has no preconditions. It gives -1 for a value that has no limit.
    u64::try_from(unsafe { libc::sysconf(name) }).unwrap_or(u64::MAX)
}

fn page_bytes() -> u64 {
    system_value(libc::_SC_PAGESIZE)
}

/// These limits count pages that are mapped and never touched, such as libraries and stacks.
fn address_space_left() -> Option<u64> {
    // Its fields count pages: the first those that are mapped, and the sixth those that hold data.
    let usage = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let left = |(resource, field): (_, usize)| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: the pointer is to a live `rlimit`, which is all that the call writes to.
        unsafe { libc::getrlimit(resource, &mut limit) };
        let pages = usage.split(' ').nth(field).and_then(|pages| pages.parse::<u64>().ok());
        let used = pages.unwrap_or(0) * page_bytes();
        (limit.rlim_cur != libc::RLIM_INFINITY).then(|| limit.rlim_cur.saturating_sub(used))
    };
    [(libc::RLIMIT_AS, 0), (libc::RLIMIT_DATA, 5)].into_iter().filter_map(left).min()
}

/// The least limit on the groups that `/proc/self/cgroup` lists, and on their ancestors. A container
/// often sees its own group mounted as the root, which is the last of those.
fn cgroup_limit(mount: &Path, groups: &str) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.into(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        // A group with no limit says "max".
        let read = |group: &Path| {
            std::fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse::<u64>().ok()
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::cgroup_limit;

    #[test]
    fn the_least_limit_of_a_group_and_its_ancestors_binds() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("memory.max", "9000\n"),
            ("system.slice/memory.max", "5000\n"),
            ("system.slice/moose.service/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "7000\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        let limit = |groups| cgroup_limit(mount.path(), groups);
        assert_eq!(limit("0::/system.slice/moose.service\n"), Some(5000));
        assert_eq!(limit("0::/\n"), Some(9000));
        assert_eq!(limit("5:cpu:/a\n4:memory:/docker/unseen\n"), Some(7000));
        assert_eq!(limit("5:cpu:/a\n"), None);
    }
}

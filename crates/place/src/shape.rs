//! One kind of machine, as a job's policies see it.

use crate::bind::Devices;
use muster_model::placement::GpuRequest;
use muster_model::{CpuSet, Level, Topology};
use std::cell::OnceCell;

/// An object, with the CPUs that lie wholly inside it.
#[derive(Clone, Debug)]
pub struct Group {
    /// OS indexes of hardware threads.
    pub threads: CpuSet,
    /// Positions in [`HostShape::cpus`].
    pub members: CpuSet,
}

/// A *CPU* is a core or a hardware thread, as the job has chosen. CPUs and objects come in the order in which they
/// are handed out: hwloc's, but with faster cores first.
#[derive(Clone, Debug)]
pub struct HostShape {
    pub topology: Topology,
    pub cpu_level: Level,
    /// The hardware threads of each CPU.
    pub cpus: Vec<CpuSet>,
    pub whole: Group,
    pub gpus: Devices,
    levels: [OnceCell<Objects>; Level::ALL.len()],
}

#[derive(Clone, Debug)]
struct Objects {
    groups: Vec<Group>,
    /// For each hardware thread's OS index, the group that holds it.
    holders: Vec<Option<u32>>,
}

impl HostShape {
    pub fn new(topology: Topology, cpu_level: Level, gpus: &GpuRequest) -> Self {
        let cpus = fast_first(&topology, cpu_level);
        let whole = Group { threads: topology.cpus(), members: (0..cpus.len() as u32).collect() };
        let gpus = Devices::new(&topology, gpus);
        Self { topology, cpu_level, cpus, whole, gpus, levels: Default::default() }
    }

    /// The same machine less the CPUs that touch `threads`.
    pub fn without(&self, threads: &CpuSet) -> Self {
        let left = self.cpus.iter().filter(|cpu| !cpu.intersects(threads)).collect();
        let narrowed = Self::new(self.topology.clone().restricted(&left), self.cpu_level, &GpuRequest::default());
        Self { gpus: self.gpus.clone(), ..narrowed }
    }

    pub fn groups(&self, level: Level) -> &[Group] {
        &self.objects(level).groups
    }

    /// The position of the level's object in which `threads` begin.
    pub fn holder(&self, level: Level, threads: &CpuSet) -> Option<u32> {
        *self.objects(level).holders.get(threads.first()? as usize)?
    }

    /// The position of the CPU that holds a hardware thread.
    pub fn cpu_of(&self, thread: u32) -> Option<u32> {
        *self.objects(self.cpu_level).holders.get(thread as usize)?
    }

    /// The hardware threads of the CPUs at these positions.
    pub fn threads_of(&self, cpus: impl IntoIterator<Item = u32>) -> CpuSet {
        cpus.into_iter().map(|cpu| &self.cpus[cpu as usize]).collect()
    }

    fn objects(&self, level: Level) -> &Objects {
        self.levels[level as usize].get_or_init(|| {
            let empty = |threads| Group { threads, members: CpuSet::default() };
            let mut groups: Vec<Group> = fast_first(&self.topology, level).into_iter().map(empty).collect();
            let mut holders = vec![None; self.whole.threads.words().len() * 64];
            for (position, group) in (0..).zip(&groups) {
                for thread in group.threads.iter() {
                    holders[thread as usize] = Some(position);
                }
            }
            for (cpu, threads) in (0..).zip(&self.cpus) {
                let holder = threads.first().and_then(|thread| holders[thread as usize]);
                if let Some(group) = holder.map(|position| &mut groups[position as usize])
                    && threads.is_subset(&group.threads)
                {
                    group.members.insert(cpu);
                }
            }
            Objects { groups, holders }
        })
    }
}

fn fast_first(topology: &Topology, level: Level) -> Vec<CpuSet> {
    let mut objects: Vec<CpuSet> = topology.objects(level).iter().map(|object| object.cpus.clone()).collect();
    objects.sort_by_key(|threads| topology.kinds().iter().take_while(|kind| !kind.intersects(threads)).count());
    objects
}

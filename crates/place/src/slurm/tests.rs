//! Laws of srun's layout.

use super::{Given, plan, topology_of};
use muster_model::resources::{Allocation, Cluster, CoreOrder, CpuBind, NodeKind, Share, Step};
use muster_model::{App, CpuSet, Inventory, Level, NodeId, Request};
use proptest::{collection::vec, option, prelude::*, sample::select};

proptest! {
    #[test]
    fn tasks_stay_inside_their_shares_and_off_each_other_s_cpus(
        threads in 1..=2u32,
        held in vec(1..256u32, 1..4),
        each in 1..=3u32,
        spare in 0..4u32,
        (cyclic, pack, plane) in (any::<bool>(), any::<bool>(), option::of(1..4u32)),
        order in select(&[CoreOrder::Block, CoreOrder::Cyclic, CoreOrder::FullCyclic]),
    ) {
        let (mut cluster, mut allocation) = (Cluster::default(), Allocation::default());
        cluster.add((0..held.len()).map(|node| format!("n{node}")), NodeKind::new(2, 4, threads, 1));
        for (node, cores) in (0..).map(NodeId).zip(&held) {
            let cpus: CpuSet = (0..8 * threads).filter(|cpu| cores >> (cpu / threads) & 1 == 1).collect();
            prop_assume!(cpus.len() >= each);
            allocation.push(0, node, &Share { slots: cpus.len() / each, cpus, ..Share::default() });
        }
        let tasks = allocation.shares().map(|(_, share)| share.slots).sum::<u32>().saturating_sub(spare).max(held.len() as u32);
        let mut app = App { count: Some(tasks), cpus_per_rank: Some(each), ..App::default() };
        (app.resources.demand.plane, app.resources.demand.core_order) = (plane, Some(order));
        let layout = &mut app.resources.layout;
        (layout.cyclic, layout.pack, layout.cpu_bind) = (cyclic, Some(pack), CpuBind::To(Level::HwThread));
        let mut request = Request { apps: vec![app], ..Request::default() };
        request.resources.step = Some(Step::default());
        let inventory = Inventory::uniform(cluster.nodes.iter().map(|node| node.name.clone()), topology_of(&cluster.kinds[0]));

        let plan = plan(&request, &Given { cluster: &cluster, allocation: &allocation, inventory: &inventory }, &Default::default()).unwrap().plan;
        prop_assert_eq!((plan.map.size(), plan.nodes.len()), (tasks, held.len()));
        for (node, share) in allocation.shares() {
            let bound: CpuSet = plan.rank_bindings_on(node).flat_map(|rank_binding| &rank_binding.cpus).collect();
            prop_assert!(bound.is_subset(&share.cpus));
            prop_assert_eq!(bound.len(), plan.rank_bindings_on(node).len() as u32 * each);
        }
    }
}

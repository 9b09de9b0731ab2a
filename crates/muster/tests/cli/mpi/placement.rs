//! Placements that the recorded answers leave out: where the real launchers are at fault, and muster's own.
//!
//! `laptop` has the cores 0,4 to 3,7. `twosocket` has no SMT, and six even and six odd CPUs in its two packages.
//! `restricted` has packages of six and four cores.

use super::{dry_run, hosts, rank_bindings, ranks};
use crate::support::Scratch;

#[track_caller]
fn placed(machine: &str, line: &str, expected: &str) {
    assert_eq!(rank_bindings(&Scratch::new(), machine, line), expected);
}

#[track_caller]
fn hosted(line: &str, expected: &str) {
    assert_eq!(hosts(&Scratch::new(), line), expected);
}

#[test]
fn ppr_stops_at_the_count_inside_an_object() {
    placed("twosocket", "mpirun --host a:4 --map-by ppr:2:package --bind-to core -n 3 x", "a:0 a:2 a:1");
}

#[test]
fn ppr_may_overload() {
    let line = "mpirun --host a:14 --map-by ppr:7:package --bind-to core:overload-allowed x";
    placed("twosocket", line, "a:0 a:2 a:4 a:6 a:8 a:10 a:0 a:1 a:3 a:5 a:7 a:9 a:11 a:1");
}

#[test]
fn oversubscribing_fills_the_slots_and_then_spreads_evenly() {
    hosted("mpirun --host a:2,b:2 --oversubscribe -n 4 x", "a a b b");
    hosted("mpirun --host a:2,b:2,c:2 --oversubscribe -n 11 x", "a a a a b b b b c c c");
    hosted("mpirun --host a:1,b:4 --oversubscribe --map-by core:span --rank-by slot -n 5 x", "a b b b b");
}

#[test]
fn node_mapping_uses_uneven_slots() {
    hosted("mpirun --host a:2,b:4 --map-by node -n 6 x", "a b a b b b");
}

#[test]
fn max_slots_holds_when_oversubscribing() {
    let scratch = Scratch::new();
    scratch.write("hosts", "a slots=1 max_slots=2\nb slots=1\n");
    assert_eq!(hosts(&scratch, "mpirun --hostfile hosts --map-by slot:oversubscribe -n 7 x"), "a a b b b b b");
    assert_eq!(hosts(&scratch, "mpirun --hostfile hosts --map-by node:oversubscribe -n 7 x"), "a b a b b b b");
}

#[test]
fn a_host_with_more_ranks_than_cores_binds_none_of_them() {
    placed("laptop", "mpirun --host a:5 --map-by node x", "a a a a a");
}

#[test]
fn overloading_works_on_unequal_packages_and_never_shortens_a_rank() {
    let line = "mpirun --host a:12 --map-by package --bind-to core:overload-allowed x";
    assert_eq!(ranks(&Scratch::new(), "restricted", line).len(), 12);
    let line = "mpirun --host a:3 --map-by slot:pe=3 --bind-to core:overload-allowed -n 3 x";
    placed("laptop", line, "a:0-2,4-6 a:0-2,4-6 a:0-2,4-6");
}

#[test]
fn a_cpu_list_counts_ranges_checks_cpus_and_uses_all_hosts() {
    placed("twosocket", "mpirun --host a:4 --map-by pe-list=0-3:ordered -n 4 x", "a:0 a:2 a:4 a:6");
    placed("twosocket", "mpirun --host a:4,b:4 --map-by pe-list=1,0:ordered x", "a:2 a:0 b:2 b:0");
    dry_run(&Scratch::new(), "laptop", "mpirun --cpu-set 0,9 x").ended_with(2).said("no core 9");
    dry_run(&Scratch::new(), "laptop", "mpirun --cpu-set 0 --bind-to numa x").ended_with(2).said("listed CPUs");
}

#[test]
fn a_rankfile_may_be_in_any_order_and_counts_within_unequal_packages() {
    let scratch = Scratch::new();
    scratch.write("ranks", "rank 1=b slot=1:3\nrank 2=b slot=0:0;1:0\nrank 0=a slot=1:*\n");
    assert_eq!(
        rank_bindings(&scratch, "restricted", "mpirun -rf ranks x"),
        "a:8-9,12-13,24-25,28-29 b:13,29 b:1,8,17,24"
    );
    assert_eq!(rank_bindings(&scratch, "restricted", "mpirun -rf ranks --bind-to none x"), "a b b");
}

#[test]
fn programs_may_have_their_own_hostfiles_and_a_list_picks_from_the_hostfile() {
    let scratch = Scratch::new();
    scratch.write("one", "a slots=2\nc slots=2\n");
    scratch.write("two", "b slots=2\n");
    assert_eq!(hosts(&scratch, "mpirun --hostfile one -n 3 x : --hostfile two -n 2 y"), "a a c b b");
    assert_eq!(hosts(&scratch, "mpirun --hostfile one --host c -n 1 x : -n 3 y"), "c c a a");
    dry_run(&scratch, "laptop", "mpirun --hostfile one --host b x").ended_with(2).said("'b' is not in 'one'");
}

#[test]
fn policies_take_one_dash_or_two_and_an_equals_sign() {
    placed("twosocket", "mpirun -H a:2 -map-by socket -bind-to core x", "a:0 a:1");
    hosted("mpiexec -hosts a,b -ppn2 -np3 x", "a a b");
    placed("twosocket", "mpirun --host=a:2 --map-by=SOCKET --bind-to=Core x", "a:0 a:1");
}

#[test]
fn rr_skips_gaps_in_the_cpu_numbers() {
    placed("restricted", "mpiexec -hosts a -bind-to rr -n 9 x", "a:1 a:2 a:3 a:4 a:5 a:6 a:8 a:9 a:12");
}

#[test]
fn a_host_that_recurs_carries_on_with_its_binding() {
    placed("laptop", "mpiexec -hosts a,b,a -bind-to core x", "a:0,4 b:0,4 a:1,5");
}

#[test]
fn several_cpus_are_objects_of_the_binding_level() {
    placed("laptop", "mpirun -H a:2 --map-by slot:pe=2:hwtcpus --bind-to core x", "a:0-1,4-5 a:2-3,6-7");
    placed("laptop", "mpirun -H a:2 --map-by slot:pe=2 --bind-to hwthread x", "a:0,4 a:1,5");
    placed("twosocket", "mpirun -H a:2 --map-by hwthread --bind-to core x", "a:0 a:2");
}

#[test]
fn this_machine_alone_takes_more_ranks_than_cores_unbound() {
    for command in ["run", "mpirun", "mpiexec"] {
        placed("laptop", &format!("{command} -n 5 x"), &["localhost"; 5].join(" "));
    }
    dry_run(&Scratch::new(), "laptop", "mpirun --nooversubscribe -n 5 x").ended_with(2).said("4 slots");
}

#[test]
fn run_shares_the_cores_of_each_host() {
    placed("laptop", "run --host a:2,b:2 -n 3 x", "a:0-1,4-5 a:2-3,6-7 b:0-7");
    placed("laptop", "run --host a,b x", "a:0-7 b:0-7");
    placed("laptop", "run --host 'a:*,b:*' -c 2 -n 3 x", "a:0-1,4-5 a:2-3,6-7 b:0-1,4-5");
    placed("laptop", "run --host a,b --oversubscribe -n 9 x", "a a a a a b:0,4 b:1,5 b:2,6 b:3,7");
    placed("twosocket", "run --host a:3 --map-by package -n 2 x", "a:0,2,4,6,8,10 a:1,3,5,7,9,11");
    placed("laptop", "run --host a:2 -c 2 --bind-to none -n 2 x", "a a");
}

#[test]
fn each_command_follows_the_family_whose_placement_flags_it_is_given() {
    placed("laptop", "mpirun -hosts a,b -ppn 2 -n 5 x", "a a b b a");
    placed("laptop", "mpiexec --host a:2,b:2 --map-by ppr:1:node x", "a:0,4 b:0,4");
    hosted("mpirun -H a:2,b:2 -N 1 --map-by node x", "a b");
    hosted("mpiexec -n 1 -host b x : -n 2 -host a y", "b a a");
    hosted("mpiexec -hosts a,b -npernode 2 x", "a a b b");
    hosted("mpirun -H localhost:2,b:2 --nolocal x", "b b");
}

#[test]
fn pals_and_intel_bind_in_their_own_words() {
    placed("laptop", "mpiexec -hosts a -n 2 -d 3 --cpu-bind depth x", "a:0-2 a:3-5");
    placed("laptop", "mpiexec -hosts a -n 2 --depth 2 --cpu-bind verbose,cores x", "a:0-1,4-5 a:2-3,6-7");
    placed("laptop", "mpiexec -hosts a -n 3 --cpu-bind list:1:2-3,7 x", "a:1 a:2-3,7 a:1");
    placed("laptop", "mpiexec -hosts a -n 2 --cpu-bind mask:0x3:f0 x", "a:0-1 a:4-7");
    placed("laptop", "OMP_NUM_THREADS=4 mpirun -genv I_MPI_PIN_DOMAIN omp -host a -n 2 x", "a:0-1,4-5 a:2-3,6-7");
    placed("laptop", "I_MPI_PIN_DOMAIN=auto mpiexec -hosts a -n 2 x", "a:0-1,4-5 a:2-3,6-7");
    placed("laptop", "I_MPI_PIN_PROCESSOR_LIST=3,0-1 mpiexec -hosts a -n 3 x", "a:3 a:0 a:1");
    placed("laptop", "I_MPI_PIN=off I_MPI_PIN_DOMAIN=core mpiexec -hosts a x", "a a a a");
}

#[test]
fn lines_that_only_open_mpi_4_takes_get_its_placement() {
    placed("twosocket", "mpirun -H a:6,b:6 -npernode 3 --map-by socket --bind-to core -n 4 x", "a:0 a:1 a:2 b:0");
    placed("twosocket", "mpirun -H a:6,b:6 -N 1 --map-by core x", "a:0 b:0");
    placed("twosocket", "mpirun -H a:6 -npersocket 2 --map-by socket --bind-to core x", "a:0 a:1 a:2 a:3");
    placed("twosocket", "mpirun -H a:2 --map-by l2cache --bind-to sock x", "a:0,2,4,6,8,10 a:0,2,4,6,8,10");
    placed("twosocket", "mpirun -H a:3 --map-by slot:PE=4 x", "a:0,2,4,6 a:1,3,8,10 a:5,7,9,11");
    placed("twosocket", "mpirun -H a:2 --map-by slot:PE=2 --bind-to core --bind-to none x", "a a");
    placed("laptop", "mpirun -H a:2 --map-by core --bind-to hwthread x", "a:0 a:1");
    placed("laptop", "mpirun -H a:2 --bind-to hwthread x", "a:0 a:4");
    placed("laptop", "mpirun -H a:5 -np 0 x :", "a a a a a");
}

#[test]
fn hosts_by_position_count_in_the_hostfile_or_the_allocation() {
    let scratch = Scratch::new();
    scratch.write("f", "a slots=1\nb slots=2\nc slots=1\n");
    scratch.write("relative", "+n2\n+e:1\n");
    assert_eq!(hosts(&scratch, "mpirun --hostfile f -H +n1 x"), "b b");
    assert_eq!(hosts(&scratch, "mpirun --hostfile f -H +n1:1 -n 1 x : -H +e -n 2 y"), "b a c");
    assert_eq!(hosts(&scratch, "PBS_NODEFILE=f mpirun --hostfile relative x"), "c a");
    dry_run(&scratch, "laptop", "mpirun --hostfile f -H +n3 x").ended_with(2).said("3 hosts to choose from");
    dry_run(&scratch, "laptop", "mpirun -H +n0 x").ended_with(2).said("there is neither");
}

#[test]
fn intels_flags_and_variables_select_its_rules() {
    let scratch = Scratch::new();
    scratch.write("f", "a\nb\n");
    for (line, expected) in [
        ("mpirun -genv A 1 -hosts a,b -n 5 x", "a a a a b"),
        ("I_MPI_ROOT=/opt mpiexec -f f x", "a a a a b b b b"),
        ("I_MPI_ROOT=/opt mpirun -machinefile f -n 3 x", "a b a"),
        ("I_MPI_ROOT=/opt mpirun -hosts a:1,b:2 -n 4 x", "a b b a"),
        ("I_MPI_PERHOST=all mpirun -f f -n 9 x", "a a a a a a a a b"),
        ("mpiexec -genv A 1 -f f -n 3 x", "a b a"),
        ("mpirun -f f -n 3 x", "a b a"),
        ("I_MPI_ROOT=/opt mpirun --host a,b x", "a b"),
        ("I_MPI_ROOT=/opt mpiexec -f f --depth 2 -n 3 x", "a b a"),
        ("mpiexec -x A=1 --hostfile f -n 5 x", "a a a a b"),
    ] {
        assert_eq!(hosts(&scratch, line), expected, "{line}");
    }
    placed("laptop", "mpirun -genv A 1 -hosts a,b -ppn 2 -n 3 x", "a:0-1,4-5 a:2-3,6-7 b:0-7");
    dry_run(&scratch, "laptop", "mpirun -l -machinefile f -perhost 2 x").said("the lines of -machinefile hold");
    dry_run(&scratch, "laptop", "I_MPI_PIN_PROCESSOR_EXCLUDE_LIST=0-7 mpirun x").ended_with(2).said("no CPU of");
}

#[test]
fn a_hostfiles_binding_holds_on_its_host() {
    let scratch = Scratch::new();
    scratch.write("f", "a:2 binding=user:1,0\nb:1\nc:1 binding=none\n");
    assert_eq!(rank_bindings(&scratch, "laptop", "mpiexec -f f -bind-to core x"), "a:1 a:0 b:0,4 c");
}

#[test]
fn the_variables_of_pals_give_way_to_its_flags() {
    let variables = "PALS_HOSTLIST=a,b PALS_NRANKS=3 PALS_PPN=2 PALS_DEPTH=2";
    placed("laptop", &format!("{variables} mpiexec x"), "a:0-1 a:2-3 b:0-1");
    placed("laptop", &format!("{variables} mpiexec -n 2 --ppn 1 --cpu-bind list:5 x"), "a:5 b:5");
    let plan = ranks(&Scratch::new(), "twosocket", "mpiexec -n 3 --mem-bind list:1:0 x");
    assert_eq!(Vec::from_iter(plan.iter().map(|rank| &rank["memory"]["nodes"])), ["1", "0", "1"]);
}

#[test]
fn memory_follows_the_cpus_or_the_listed_nodes() {
    let memory = |policy: &str| {
        let line = format!("mpirun -H a:2 --map-by package --membind {policy} x");
        ranks(&Scratch::new(), "twosocket", &line)[1]["memory"].to_string()
    };
    assert_eq!(memory("local"), r#"{"nodes":"1","policy":"bind"}"#);
    assert_eq!(memory("interleave:0-1"), r#"{"nodes":"0-1","policy":"interleave"}"#);
    dry_run(&Scratch::new(), "twosocket", "mpiexec -membind bind:2 x").ended_with(2).said("has only 0-1");
}

#[test]
fn a_rank_with_more_threads_than_cpus_gets_a_warning() {
    let scratch = Scratch::new();
    let said = |line| dry_run(&scratch, "twosocket", line).succeeded().stderr;
    assert!(said("OMP_NUM_THREADS=4 mpirun -n 2 x").contains("rank 0 has 1 CPU for 4 threads (OMP_NUM_THREADS)"));
    assert!(said("mpirun -x OMP_NUM_THREADS=2 -n 2 x").contains("PE=2"));
    assert!(said("SLURM_CPUS_PER_TASK=2 mpirun -n 2 x").contains("SLURM_CPUS_PER_TASK"));
    assert_eq!(said("OMP_NUM_THREADS=4 mpirun --map-by slot:PE=4 -n 2 x"), "");
}

#[test]
fn a_refusal_gives_asked_and_available_and_lines_that_work() {
    let scratch = Scratch::new();
    for (line, cause, count) in [
        ("mpirun --host a:2 -np 3 x 'two words'", "3 ranks asked for, but the hosts have 2 slots", 2),
        ("run --host a:2 -n3 x", "3 ranks asked for", 2),
        ("mpirun --host a:9 --bind-to core x", "the free CPUs suffice for 4", 2),
        ("mpirun --host a:9 -N 2 -n 3 x", "2 per node places only 2", 2),
        ("mpirun --map-by slot:PE=2 --bind-to package -n 1 x", "are bound to just those", 1),
    ] {
        let refusal = dry_run(&scratch, "laptop", line).ended_with(2).said(cause);
        let offered: Vec<_> = refusal.stderr.lines().filter_map(|line| line.strip_prefix("  muster ")).collect();
        assert_eq!(offered.len(), count, "{}", refusal.stderr);
        offered.iter().for_each(|line| _ = scratch.shell(&format!("$MUSTER {line}")).succeeded());
    }
}

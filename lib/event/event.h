/*
 * The plan of events for this machine, opened. Each stream walks down a ladder of ways to sample
 * it, and takes the first that sysfs offers and the kernel accepts. A stream with no such way is
 * absent, with the reason. A set is used by one thread at a time.
 */
#pragma once

#include "base/error.h"
#include "event/kernel.h"
#include "event/ring.h"
#include "profile/model.h"

/* The loaded BPF program. The descriptors are borrowed, and serve one open set at a time. */
struct event_copier {
	int program_fd;   /* its attach cookie is an index into the outputs */
	int outputs_fd;   /* a BPF_MAP_TYPE_PERF_EVENT_ARRAY */
	uint32_t outputs; /* its entries: one for each stack-carrying event on each CPU */
	const volatile __u64 *spent_nsec; /* its running time so far, on all CPUs */
};

struct stream_options {
	bool enabled;
	uint32_t frequency; /* samples a second on a busy CPU */
};

/* An event in perf's syntax. The terms period= and freq= set its rate: "faults/period=9/". */
struct extra_event {
	const char *spec;
	uint32_t frequency; /* 0 for that of the cpu stream */
};

/* Nothing here needs to outlive event_set_open(), but for the kernel and the copier's fds. */
struct event_options {
	/* 0 for every task. Else that process and its children, from its next exec on. */
	pid_t pid;

	struct stream_options cpu;
	const char *cpu_event; /* NULL for cycles, else cpu-clock */

	struct stream_options branches;
	uint64_t branch_filter; /* PERF_SAMPLE_BRANCH_* type and privilege bits; 0 for any */
	const char *const *branch_counters;
	size_t n_branch_counters;

	struct stream_options memory;
	struct stream_options ibs_fetch; /* a second event of the memory stream */
	bool l3_miss_only;
	uint32_t load_latency; /* ldlat, in cycles; 0 for the default */

	const struct extra_event *extras; /* sampled with stacks, as STREAM_OTHER */
	size_t n_extras;
	const char *const *counters; /* only counted, as STREAM_COUNTER */
	size_t n_counters;
	bool default_counters; /* also cycles and instructions, where they exist */

	const char *event_files; /* a pmu-events folder for vendor names, or NULL */

	uint32_t stack_size;               /* bytes; the same as the copier was loaded with */
	const struct event_copier *copier; /* NULL for none; unused with `pid` */
	bool copier_only; /* fail rather than have the kernel copy every task's stack */
	bool bells;       /* see event_set_bell() */
	const struct event_kernel *kernel; /* NULL for the real one */
	const struct notifier *notifier;   /* hears of options that this machine cannot honour */
};

/* Where the user part of a sample's stack comes from. All but the first have a kernel chain. */
enum event_stack {
	EVENT_STACK_NONE,
	EVENT_STACK_COPIER, /* ring_entry.stack: the state at the interrupt, even if precise */
	EVENT_STACK_SAMPLE, /* PERF_SAMPLE_REGS_USER and PERF_SAMPLE_STACK_USER */
	/* The kernel's frame-pointer chain: a precise sample's registers cannot be unwound from. */
	EVENT_STACK_CALLCHAIN,
};

enum event_ibs {
	EVENT_IBS_NONE,
	EVENT_IBS_OP,
	EVENT_IBS_FETCH,
};

#define EVENT_NAME_MAX 256
#define PMU_NAME_MAX 64

struct event_info {
	char name[EVENT_NAME_MAX];
	char pmu[PMU_NAME_MAX];
	enum stream stream;
	enum weight_unit unit;
	uint32_t frequency; /* or 0 for a fixed period */
	uint64_t period;    /* as opened; after event_set_adjust(), samples carry their own */
	struct perf_event_attr attr;
	enum event_stack stack;
	enum event_ibs ibs;
	bool memory; /* it feeds the memory stream; a named event on IBS does, as there is one IBS
		      */

	/* Counter j of a branch is (word >> j * width) & mask. */
	char branch_counters[BRANCH_COUNTERS_MAX][EVENT_NAME_MAX];
	uint32_t n_branch_counters;
	uint32_t branch_counter_width;
};

struct stream_status {
	bool available;
	/* "cycles", "cpu-clock", "configured"; "lbr", "lbr-v2", "brs", "brbe"; "ibs", "pebs"; "" */
	const char *rung;
	struct error why; /* one line for the user, with the fix if there is one */
};

struct cpu_identity {
	char vendor[32]; /* "AuthenticAMD", "GenuineIntel"; on Arm the implementer, "0x41" */
	uint32_t family;
	uint32_t model; /* on Arm the part */
	uint32_t stepping;
	char name[128];
};

/* Sums over CPUs since the set was opened. */
struct event_totals {
	uint64_t value; /* each CPU's count, scaled by its time enabled over its time running */
	uint64_t enabled_nsec;
	uint64_t running_nsec;
	uint64_t lost; /* samples, never chunks; for the side band, records */
	/* False before Linux 6.0: `lost` then trails, as it sums the LOST records taken so far. */
	bool lost_is_current;
};

struct event_set;

/*
 * Checks that this machine can encode every event that the options name. Opens nothing. If an event
 * or the folder of event files fails, `culprit` is left pointing to its text.
 */
int event_options_check(const struct event_options *options, const char **culprit,
			struct error *err);

/*
 * Opens everything, disabled. It fails if the cpu stream, an extra event or a named counter cannot
 * be had; the branch and memory streams are then merely absent.
 */
int event_set_open(const struct event_options *options, struct event_set **ret, struct error *err);
void event_set_free(struct event_set *set);
DEFINE_CLEANUP(struct event_set, event_set_free)

size_t event_set_count(const struct event_set *set);
const struct event_info *event_set_event(const struct event_set *set, size_t event);
/* For STREAM_CPU, STREAM_BRANCHES and STREAM_MEMORY. */
const struct stream_status *event_set_stream(const struct event_set *set, enum stream stream);
const struct cpu_identity *event_set_cpu(const struct event_set *set);

/* The side-band rings, one for each online CPU, come first. */
size_t event_set_ring_count(const struct event_set *set);
struct ring *event_set_ring(struct event_set *set, size_t index);

/*
 * A side-band ring wakes its reader for every record, unless there are bells. Then it does so only
 * as it fills, and each CPU has a bell: a small ring that wakes for every mapping of code, and that
 * is only to be skipped. NULL past the last.
 */
struct ring *event_set_bell(struct event_set *set, size_t index);

/* Enable the side band first, then read /proc, then enable the rest. With `pid`, exec does it. */
int event_set_enable_side_band(struct event_set *set, bool enable, struct error *err);
int event_set_enable(struct event_set *set, bool enable, struct error *err);

/*
 * Whether a CPU came or went, so that the set must be opened again. One that went and returned is
 * noticed by the second call after, since its events stay dead without any other sign.
 */
bool event_set_is_stale(struct event_set *set);

/* `event` may be RING_SIDE_BAND. Also brings the `times` of its rings up to date. */
int event_set_read(struct event_set *set, size_t event, struct event_totals *ret,
		   struct error *err);

/*
 * Call at each window's end, with its length. Steers the events that cannot run by frequency (BRS,
 * filtered IBS) towards their stream's rate, going by the samples taken from their rings.
 */
int event_set_adjust(struct event_set *set, uint64_t elapsed_nsec, struct error *err);

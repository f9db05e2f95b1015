/* The inside of an event set, shared by the files that plan, open and run it. */
#pragma once

#include "base/array.h"
#include "event/spec.h"

/* IBS ignores or refuses a period's low four bits. */
#define IBS_PERIOD_STEP 16

/* What the plan asks for: one event on each CPU of its PMU, perhaps in a group. */
struct request {
	struct event_info info;
	const struct pmu *pmu; /* NULL for every online CPU */

	/* Only counted: a leader before the event, or members after it. */
	const struct perf_event_attr *leader;
	const struct perf_event_attr *members;
	size_t n_members;

	uint32_t steered_rate; /* for a fixed period that event_set_adjust() steers, else 0 */
	bool side_band;
	bool is_bell;
};

/* What read() gives with our read_format. */
struct reading {
	uint64_t value;
	uint64_t enabled;
	uint64_t running;
	uint64_t lost;
};

/* A leader, the event, its members, and the copier's output event and link. */
#define INSTANCE_FDS_MAX (BRANCH_COUNTERS_MAX + 4)

/* An event on one CPU. */
struct instance {
	struct ring ring;          /* its fd and CPU are set even if it is only counted */
	int fds[INSTANCE_FDS_MAX]; /* the first is the group's leader */
	size_t n_fds;              /* 0 if it reads the descriptor of another event */
	bool has_output;
	uint32_t output;        /* index in the copier's map */
	struct reading counted; /* the last reading that went into `value` */
	uint64_t value;
	uint64_t last_enabled; /* at the last event_set_is_stale() */
	uint64_t produced;     /* samples by the last event_set_adjust() */
};

struct open_event {
	struct event_info info;
	uint32_t steered_rate;
	uint64_t period; /* the current one */
	struct instance *instances;
	size_t n_instances;
};

struct event_set {
	struct event_kernel kernel;
	struct machine machine;
	pid_t pid;
	uint32_t stack_size;
	struct event_copier copier; /* no outputs if there is none */
	bool copier_only;
	uint32_t outputs_used;
	bool enabled;

	/* What probing found. */
	bool user_only;
	bool has_lost_format;
	bool has_cgroups;
	bool has_weight_struct;

	size_t ring_limit;   /* no ring is larger, unless its records need it */
	size_t largest_ring; /* that was asked for and could be smaller */
	bool short_of_memory;

	struct open_event **events;
	size_t n_events;
	size_t events_capacity;
	struct open_event *side_band;
	struct open_event *bell; /* or NULL */
	struct ring **rings;
	size_t n_rings;

	struct stream_status streams[STREAM_MEMORY + 1];
	struct buffer notices; /* strings, held back until the plan is final */
};

/* ---- open.c ---- */

/* Learns what this kernel knows and allows, or says why it allows nothing. */
int set_probe(struct event_set *set, struct error *err);

/* Opens the request on all its CPUs and adds it to the set, or changes nothing. */
int set_open(struct event_set *set, const struct request *request, struct error *err);

/* Adds a counter that reads the descriptors of `sampled`, and so takes no room on the PMU. */
int set_add_count_of(struct event_set *set, const struct request *request,
		     const struct open_event *sampled);

/* Closes the events that were added after the first `count`. */
void set_truncate(struct event_set *set, size_t count);
void open_event_free(struct event_set *set, struct open_event *event);

/* ---- request.c ---- */

/* Fills in what every event has. A `frequency` of 0 makes a counter. */
void request_init(struct request *request, const struct event_set *set,
		  const struct encoding *encoding, enum stream stream, uint32_t frequency);

/* Asks for the address, source and latency of memory accesses. */
void request_add_memory(struct request *request, const struct event_set *set);
void request_add_stack(struct request *request, const struct event_set *set, bool use_copier);

/* Turns a frequency into a steered period, for an event of about `per_second` on a busy CPU. */
void request_steer(struct request *request, uint64_t per_second);

/* An attr that only counts, in a group with the request's event. */
struct perf_event_attr request_companion(const struct request *request,
					 const struct perf_event_attr *selector);

void request_init_side_band(struct request *request, const struct event_set *set, bool data_maps);
void request_init_bell(struct request *request, const struct event_set *set);

/* ---- explain.c: each describes a refusal with its fix, and returns `code` ---- */

int explain_open(const struct event_set *set, const struct request *request, int code,
		 struct error *err);
int explain_access(const struct event_set *set, int code, struct error *err);
int explain_mmap(const struct event_set *set, int code, struct error *err);

/* Why there are no hardware counters, as a clause. */
const char *explain_no_pmu(const struct machine *machine);

/* ---- plan.c, plan-branches.c, plan-memory.c ---- */

int plan_open(struct event_set *set, const struct event_options *options, struct error *err);

/* Fails only for a counter name that means nothing here. */
int plan_branches(struct event_set *set, const struct event_options *options, struct error *err);
void plan_memory(struct event_set *set, const struct event_options *options);

/* Two events under one name would have their samples added up. */
bool plan_is_open(const struct event_set *set, const char *name, bool counted);
/* The first open event of that kind, or NULL. */
struct event_info *plan_find_ibs(const struct event_set *set, enum event_ibs kind);

/* A NULL `rung` makes the stream absent. */
void plan_report(struct event_set *set, enum stream stream, const char *rung, const char *format,
		 ...) PRINTF(4, 5);
void plan_notice(struct event_set *set, const char *format, ...) PRINTF(2, 3);

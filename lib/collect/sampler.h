/*
 * The reader: drains the rings of an open event set into a collector, in rounds. A round merges all
 * rings by time, so each sample meets the mappings of its own moment. It is used by one thread,
 * takes no lock on a sample's way and never waits for a disk.
 */
#pragma once

#include "collect/collector.h"
#include "process/watch.h"

struct sampler;

struct sampler_options {
	struct event_options events;
	struct loader_options loader;
	const struct exclusion *exclusion; /* or NULL; must outlive the sampler */
	struct bpf_programs *programs;     /* as in struct collector_options */
	/* Or NULL; must outlive the sampler. With it, the events must always have bells. */
	const struct process_watch *watch;
};

/* Opens the events, without enabling them. */
int sampler_new(const struct sampler_options *options, struct sampler **ret, struct error *err);
void sampler_free(struct sampler *sampler);
DEFINE_CLEANUP(struct sampler, sampler_free)

/*
 * Replaces the events, after sampler_stop() and sampler_take_window(); binaries stay loaded. After
 * a failure only this and sampler_free() may be called.
 */
int sampler_reopen(struct sampler *sampler, const struct event_options *options, struct error *err);

/* Starts sampling the machine; or for one command, gets ready for its exec. */
int sampler_start(struct sampler *sampler, struct error *err);

/* Trades the names of brief processes for CPU time: see process_table_set_frugal(). */
void sampler_set_frugal(struct sampler *sampler, bool frugal);

/* Readable when a round is due: a ring is filling, a binary has come, or one to three seconds are
 * up. */
int sampler_fd(const struct sampler *sampler);

/* Folds the records up to now, but none after the monotonic time `limit`. */
void sampler_dispatch(struct sampler *sampler, uint64_t limit);

/* Stops the events, and folds all that is left. It waits that long at most for binaries. */
void sampler_stop(struct sampler *sampler, uint64_t patience_nsec);

/* Gives up on the binaries that samples wait for, so that every window is complete. */
void sampler_stop_waiting(struct sampler *sampler);

/* As collector_take_window(), with what the kernel counted meanwhile. */
struct window *sampler_take_window(struct sampler *sampler);

struct event_set *sampler_events(const struct sampler *sampler);

struct sampler_stats {
	struct collector_stats collector;
	struct loader_stats loader;
	struct jit_stats jit;
	uint64_t side_band_lost; /* records */
};

struct sampler_stats sampler_stats(const struct sampler *sampler);

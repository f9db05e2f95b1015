/*
 * One kernel ring, read in steps so that a reader can merge many by time:
 *
 *	ring_snapshot(ring);
 *	while (ring_peek(ring, &time) && time <= limit)
 *		ring_take(ring, scratch, &entry);
 *	ring_publish(ring);
 *
 * A step is one record, with the stack copier's chunks before it if it has any. The caller never
 * sees a chunk, and chunks whose sample is not written yet stay in the ring.
 */
#pragma once

#include <linux/perf_event.h>

#include "record/stack-copy.h"

/* The `event` of a ring of mmap, comm, fork, exit and cgroup records. */
#define RING_SIDE_BAND SIZE_MAX

/* How long an event was enabled on one CPU, and for how much of that it had the PMU. */
struct event_times {
	uint64_t enabled_nsec;
	uint64_t running_nsec;
};

struct ring {
	int fd; /* readable at the watermark; for one process, hung up once all its tasks are gone
		 */
	int cpu;
	size_t event;                       /* index in the event set, or RING_SIDE_BAND */
	const struct perf_event_attr *attr; /* lays out the records */
	struct event_times times;           /* at the last event_set_read() */

	/* The rest belongs to lib/event. */
	struct perf_event_mmap_page *control;
	const uint8_t *data;
	uint64_t size;
	uint64_t head;
	uint64_t tail;
	uint64_t record;   /* where the next step's record is, past any chunks seen so far */
	uint64_t chunk_id; /* the identifier in chunk records, or 0 without a copier */
	uint64_t samples;  /* taken so far */
	uint64_t lost;     /* the sum of the PERF_RECORD_LOST taken so far */
	bool after_loss;
};

/* Valid until the next ring_take() with the same scratch, or ring_publish() of its ring. */
struct ring_entry {
	const struct perf_event_header *record; /* contiguous: record->size bytes */
	bool has_stack;                         /* it is a sample of an EVENT_STACK_COPIER event */
	struct stack_copy stack;                /* undefined otherwise */
};

/* Room for a record that wraps and for a stack. One serves all the rings of a thread. */
struct ring_scratch;

int ring_scratch_new(struct ring_scratch **ret);
void ring_scratch_free(struct ring_scratch *scratch);
DEFINE_CLEANUP(struct ring_scratch, ring_scratch_free)

/* Starts reading a mapping of one control page and `size` bytes, a power of two. */
void ring_attach(struct ring *ring, void *mapping, size_t size);

/* Makes visible what the kernel has written by now. */
void ring_snapshot(struct ring *ring);

/*
 * Whether the snapshot holds another step, and its time. The records of a sample ring other than
 * samples (LOST, THROTTLE, UNTHROTTLE, LOST_SAMPLES) have time 0. LOST counts chunks as well: take
 * the number of lost samples from event_set_read().
 */
bool ring_peek(struct ring *ring, uint64_t *ret_time);

/* Consumes the step that ring_peek() just found. */
void ring_take(struct ring *ring, struct ring_scratch *scratch, struct ring_entry *ret);

/* Drops all that the kernel has written by now, unread. */
void ring_skip(struct ring *ring);

/* Gives the room of the steps taken back to the kernel. */
void ring_publish(struct ring *ring);

/*
 * The machines that a query's blocks come from. A machine is a host name with a machine id: it
 * stays the same through a new kernel or new labels.
 */
#pragma once

#include "query/coverage.h"

/* What the survey finds: that an event was open on a host for some time. */
struct presence {
	struct stretch time;
	int64_t recorded; /* as in a stored_block */
	uint32_t event;   /* an index in the query's events */
	uint32_t host;    /* in its names */
	uint32_t machine; /* for machines_settle() to fill in */
};

/* Those that have a chosen event. */
struct machines {
	uint32_t count;
	uint64_t cpus;  /* 0 unless all are known */
	double seconds; /* if there are several: the time that each recorded, summed */
	/*
	 * If there are several, whose samples can add up by CPU time: the nanoseconds that a unit
	 * of weight then stands for, such that no sum overflows. Else 0.
	 */
	uint32_t time_unit;
	uint32_t cpu_stream_unit; /* the same if only the cpu stream were chosen */
};

static inline const char *time_unit_name(uint32_t time_unit)
{
	return time_unit == 1 ? "nanoseconds" : "microseconds";
}

struct query;

/*
 * Once the events are chosen: widens a default choice that would leave a machine out, warns where
 * that cannot be done, and sets the query's `machines`. Reorders the presences. False if memory ran
 * out.
 */
bool machines_settle(struct query *query, struct presence *presences, size_t count);

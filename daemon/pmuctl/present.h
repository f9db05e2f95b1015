/* How every verb shows the same things: numbers, times, places, groups and the span covered. */
#pragma once

#include "json.h"
#include "query/group.h"
#include "table.h"

/* "93,786" */
struct formatted format_count(uint64_t count);
/* "11.0%", "<0.1%"; "-" if `whole` is 0. */
struct formatted format_share(double part, double whole);
/* "0.55", "12.3"; "-" for NAN. */
struct formatted format_cores(double cores);
/* By strftime, in local time or UTC as asked for. */
struct formatted format_time(const struct output *out, const char *format, int64_t usec);
/* "Fri 2026-12-25 02:40–03:40 UTC" */
const char *format_range(struct output *out, int64_t since, int64_t until);

/* A time in RFC 3339. */
void json_set_time(const struct output *out, json_object *object, const char *key, int64_t usec);

/* "foo", "foo+0x3c", "libfoo.so+0x1a40" or "[unknown]", for a frame in the query's names. */
const char *place_label(struct output *out, const struct query *query, uint32_t frame);
/* Whether they are different paths with one base name. */
bool paths_look_alike(const char *a, const char *b);
/* The base name of its binary; the path if another binary has that name too; or "-". */
const char *place_binary(const struct query *query, uint32_t frame);
/* Sets "symbol", "binary", "build_id" and "offset"; "raw_symbol" and "file_offset" if they apply.
 */
void json_set_place(json_object *object, const struct query *query, uint32_t frame);

/* A key or a column for each key of a grouping. */
void json_set_group(const struct output *out, json_object *object, const struct query *query,
		    const struct grouping *grouping, const struct group *group);
void table_group_columns(struct text_table *table, const struct grouping *grouping);
void table_group_cells(struct text_table *table, const struct query *query,
		       const struct grouping *grouping, const struct group *group);

/* The chosen events, such as "cycles", or "cpu_core/cycles/ + cpu_atom/cycles/"; NULL if none. */
const char *chosen_events(struct output *out, const struct query *query);

/* Sets "event", "hosts", "since", "until", "resolution" and "gaps" in the answer. */
void json_set_coverage(struct output *out, const struct query *query);

/* "web-17  ", "3 hosts  " or "". */
const char *describe_hosts(struct output *out, const struct query *query);

/* The line that heads an answer: host, span, gaps and event, then `more`. Part of the legend. */
void print_coverage(struct output *out, const struct query *query, const char *more);

/* Warns why there are no "samples", "branches" or the like. */
void warn_empty(struct output *out, const struct query *query, const char *what);

/* Sets "lost" and "throttled" in the answer, and warns if they are noticeable. */
void tell_of_losses(struct output *out, struct losses losses);
/* The same for a query, and what else it noticeably lacks. */
void tell_of_missing(struct output *out, const struct query *query);

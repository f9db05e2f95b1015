/*
 * One selection applied to one source: what every view and export is built on.
 *
 * query_new() surveys the range's totals, which settles the events, the span and the gaps. A view
 * then calls query_scan(), and asks of each row whether it is selected and what it is called. Ids
 * in rows are those of the segment being scanned, and die with it; what a view keeps are ids in
 * `names`, which mean the same in every segment. All answers are remembered per id.
 *
 * The functions that yield ids cannot fail: if memory runs out, query_scan() does.
 */
#pragma once

#include "query/coverage.h"
#include "query/events.h"
#include "query/machines.h"
#include "query/naming.h"
#include "query/outlines.h"
#include "query/selection.h"
#include "query/source.h"

enum event_choice {
	EVENTS_SAMPLED, /* see events_choose_sampled() */
	EVENTS_ALL,     /* all, or those that the selection names */
	EVENTS_COUNTED, /* the same among those that are only counted */
};

/* How many steps KEY_TIME has at most, unless a view sets `steps` before its scan. */
#define QUERY_STEPS_MAX 72

/* Views read the fields above `segment`, and during a scan its `dictionary`. */
struct query {
	struct source *source;
	struct selection selection; /* a copy, which borrows the filters */
	unsigned tables;
	enum event_choice choice;
	struct dictionary names;
	struct hashmap events;   /* of struct event_summary: all in the range, chosen or not */
	struct hashmap hosts;    /* of uint32_t: hosts in `names` that have a chosen event */
	struct hashmap matching; /* of uint32_t: the functions so far that pass all filters */
	struct machines machines;
	struct coverage coverage;
	struct steps steps;
	struct scan_needs needs;       /* a view may change it for its scans */
	struct store_selection blocks; /* the range and the tiers to read */
	bool lacks_windows;            /* it needs them, and part of the range has none left */

	struct {
		const struct dictionary *dictionary;
		const struct block *block;
		enum tier tier;
		int64_t recorded; /* as in a stored_block */
		struct translation translation;
		struct naming naming;
		struct outline_checks outline_checks;
		uint32_t *task_misses; /* KEY_BIT()s of the filters that a task fails */
		uint32_t *functions;
		uint32_t *function_stacks;
		uint8_t *frame_marks;
		uint8_t *stack_marks;
		bool stacks_marked;
		bool names_searched;
		struct event_state {
			struct event_summary *summary;
			bool known;
			bool chosen;
			bool timed;                /* some block knows its CPU time */
			double seconds_per_weight; /* in this block */
		} * events;
	} segment;
	bool *globs;            /* for each value of the symbol filter */
	struct hashmap symbols; /* of struct symbol_verdict */
	uint8_t *verdicts;      /* the same for each function in `names`: 0 if not asked yet */
	size_t verdicts_capacity;
	uint32_t hits;   /* the filters that something passed, for query_explain_empty() */
	bool saw_hosts;  /* that it refused */
	bool saw_labels; /* among those */
	bool saw_rows;
	bool saw_selected;   /* by query_selects() */
	bool saw_idle_match; /* a row that it would have selected with --idle */
	/* The records scanned, and those without a value for a key of a context that has a filter.
	 */
	double records;
	double unknowns[KEY_NAMESPACE + 1];
	bool surveyed;
	uint64_t segments_entered;
	/* The view ignores rows of these tables, and calls, in which no frame has MATCH_ALL. */
	unsigned sifted_tables;
	bool sifts_calls;
	struct excerpt *excerpt; /* if set, scans read this instead of the source */
	uint32_t *path;          /* scratch, for walking a stack without recursion */
	size_t path_capacity;
};

/* Whether a function's name, a string in `names`, passes the symbol filter. */
struct symbol_verdict {
	uint32_t name;
	bool matches;
};

#define FRAME_KEYS (KEY_BIT(KEY_SYMBOL) | KEY_BIT(KEY_BINARY) | KEY_BIT(KEY_BUILD))

/* Beside the KEY_BIT()s in `hits`. */
#define HIT_BUSY KEY_BIT(N_KEYS)
#define HIT_PRECISE KEY_BIT(N_KEYS + 1)
#define HIT_HOST KEY_BIT(N_KEYS + 2) /* by all that is asked of a host */

/* `tables` are the TABLE_BIT()s that the view reads; totals always come with them. */
int query_new(struct source *source, const struct selection *selection, unsigned tables,
	      enum event_choice choice, struct query **ret, struct error *err);
/* The same question about another time, with each --symbol meaning what it does in `model`. */
int query_new_like(struct source *source, const struct query *model, struct interval range,
		   struct query **ret, struct error *err);
void query_free(struct query *query);
DEFINE_CLEANUP(struct query, query_free)

/* A negative result ends the scan, and becomes its result. */
typedef int (*query_visit_fn)(void *userdata, const struct block *block, struct error *err);

/* Visits each block in the range that has a chosen event and is of a selected host. */
int query_scan(struct query *query, query_visit_fn visit, void *userdata, struct error *err);

/*
 * Reads the source once, and keeps for later scans only the branch and memory rows that pass the
 * filters on frames, and those that share a cache line with one that does.
 */
int query_narrow(struct query *query, struct error *err);

/* ---- During a scan ---- */

/* Whether a row passes every filter but those on frames. */
bool query_selects(struct query *query, const struct row_context *context);

enum match {
	MATCH_SCOPE = 1 << 0,     /* the binary and build filters */
	MATCH_ALL = 1 << 1,       /* and the symbol filter too */
	MATCH_INNERMOST = 1 << 2, /* by the last function inlined at the frame, if those count */
};

/* The filters that a frame passes; without any, every frame does, even frame 0. */
unsigned query_match_frame(struct query *query, uint32_t frame);
/* The same for any frame of a stack. */
unsigned query_match_stack(struct query *query, uint32_t stack);

/*
 * The function that a frame lies in, as a frame in `names`; never 0. Named functions are the same
 * if name and path are, whatever the build; unnamed ones if build and start are. If the
 * selection has inlined calls, it is the innermost of those.
 */
uint32_t query_function(struct query *query, uint32_t id);

/* A stack as a stack of such functions, in `names`. */
uint32_t query_function_stack(struct query *query, uint32_t id);

/* Copies an entry to `names`, such as a frame with its address, build and today's name. */
uint32_t query_keep(struct query *query, enum kind kind, uint32_t id);

/* The CPU time that a row stands for; NAN, which spreads through sums, if unknown. */
double query_cpu_seconds(const struct query *query, const struct sample_row *row);

/* For needs.c: the scan's own steps, which also note what was hit. */
int query_enter_segment(struct query *query, const struct dictionary *dictionary,
			struct error *err);
bool query_takes_host(struct query *query, const struct dictionary *dictionary, uint32_t host);
bool query_takes_task(struct query *query, uint32_t task);
bool query_chose_event(struct query *query, uint32_t id);

/* For query_new(): decides which values of --symbol are patterns. */
int query_settle_globs(struct query *query, struct error *err);

/* The scan calls this for each block. */
void query_count_unknowns(struct query *query, const struct block *block);

/* ---- After it ---- */

/* Of the chosen events. */
struct losses query_losses(const struct query *query);

/* One line on why nothing was selected. `what` is "samples", "branches" or the like. */
void query_explain_empty(const struct query *query, const char *what, bool utc, struct error *ret);

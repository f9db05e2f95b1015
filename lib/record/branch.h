/*
 * A sample's branch stack. An ordinary one is the history of taken branches and never a call
 * chain; one recorded in call-stack mode is a call chain and never history.
 */
#pragma once

#include "record/record.h"

/* Deeper than any hardware's stack; `perf inject` synthesises up to this many from a trace. */
#define BRANCH_STACK_MAX 1024

/* How the counters that were logged with each branch are packed. Zeroed if there are none. */
struct branch_counter_layout {
	uint8_t count;
	uint8_t width; /* in bits */
};

struct branch {
	uint64_t from;
	uint64_t to;
	/* With `has_range`, the code from `range_start` to `from`, inclusive, ran straight through.
	 */
	uint64_t range_start;
	bool has_range;
	bool mispredicted;
	bool predicted;
	uint8_t type;      /* enum branch_type */
	uint16_t cycles;   /* since the branch before, so those of the range; 0 if unknown */
	uint8_t saturated; /* bit n: counters[n] is at its maximum and may stand for more */
	uint8_t counters[BRANCH_COUNTERS_MAX]; /* occurrences since the branch before */
};

struct branch_reader {
	struct words entries;
	struct words counters;
	struct branch_counter_layout layout;
	bool unfiltered; /* every taken branch is there, so the code between two ran straight */
	size_t next;
};

static inline bool branch_is_call_stack(const struct record_format *format)
{
	return (format->sample_type & PERF_SAMPLE_BRANCH_STACK) &&
	       (format->branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK);
}

/* Yields nothing for a sample without branches, or one recorded in call-stack mode. */
struct branch_reader branch_reader_make(const struct record_format *format,
					const struct sample *sample,
					struct branch_counter_layout layout);

/* Entry `index`, or false if it did not really run. */
bool branch_at(const struct branch_reader *reader, size_t index, struct branch *ret);

/* The next older branch that really ran, or false at the end. */
bool branch_next(struct branch_reader *reader, struct branch *ret);

/*
 * The user-level callers in a stack recorded in call-stack mode, innermost first. They are the
 * addresses of the call instructions, not return addresses. The frames inside them are those of
 * callchain_split()'s kernel part, then the first of its user part (else the sample's ip, if in
 * user mode). Returns how many were stored: 0 in any other mode.
 */
size_t branch_call_stack(const struct record_format *format, const struct sample *sample,
			 uint64_t *calls, size_t capacity);

/* ---- Inline, since a call for each entry would cost more than its decoding ---- */

/* No compiler emits this much code without a taken branch: entries are missing in between. */
#define BRANCH_RANGE_MAX MIB
/* A loop that jumps back further than this, with no other taken branch, is not believed. */
#define BRANCH_LOOP_MAX 0x1000

/* A perf_branch_entry whose last word stands alone, so that it can stay in a register. */
struct branch_entry {
	uint64_t from;
	uint64_t to;
	uint64_t flags;
};

static inline struct branch_entry branch_entry_at(struct words entries, size_t index)
{
	return (struct branch_entry){
		.from = words_at(entries, 3 * index),
		.to = words_at(entries, 3 * index + 1),
		.flags = words_at(entries, 3 * index + 2),
	};
}

enum branch_verdict {
	VERDICT_NONE,
	VERDICT_MISPREDICTED,
	VERDICT_PREDICTED,
	VERDICT_BOTH, /* which counts as mispredicted */
};

/* The start of that word. */
struct branch_flags {
	uint64_t verdict : 2, in_transaction : 1, aborted : 1, cycles : 16, type : 4,
		speculation : 2;
};

static inline struct branch_flags branch_entry_flags(const struct branch_entry *entry)
{
	struct branch_flags flags;

	memcpy(&flags, &entry->flags, sizeof(flags));
	return flags;
}

static inline size_t branch_entry_count(struct words entries)
{
	return entries.count / 3;
}

/* Hardware pads a short history with zeroes, and AMD records speculation that was undone. */
static inline bool branch_entry_ran(const struct branch_entry *entry)
{
	return (entry->from != 0 || entry->to != 0) &&
	       branch_entry_flags(entry).speculation != PERF_BR_SPEC_WRONG_PATH;
}

static inline enum branch_type branch_entry_type(const struct branch_entry *entry)
{
	static const uint8_t types[16] = {
		[PERF_BR_COND] = BRANCH_CONDITIONAL,       [PERF_BR_UNCOND] = BRANCH_JUMP,
		[PERF_BR_IND] = BRANCH_INDIRECT_JUMP,      [PERF_BR_CALL] = BRANCH_CALL,
		[PERF_BR_IND_CALL] = BRANCH_INDIRECT_CALL, [PERF_BR_RET] = BRANCH_RETURN,
		[PERF_BR_SYSCALL] = BRANCH_SYSCALL,        [PERF_BR_SYSRET] = BRANCH_SYSCALL_RETURN,
		[PERF_BR_COND_CALL] = BRANCH_CALL,         [PERF_BR_COND_RET] = BRANCH_RETURN,
		[PERF_BR_ERET] = BRANCH_INTERRUPT_RETURN,  [PERF_BR_IRQ] = BRANCH_INTERRUPT,
		[PERF_BR_SERROR] = BRANCH_INTERRUPT,       [PERF_BR_NO_TX] = BRANCH_OTHER,
		[PERF_BR_EXTEND_ABI] = BRANCH_OTHER,
	};

	return types[branch_entry_flags(entry).type];
}

/*
 * Skylake can record its newest branch twice, which looks like one pass of a huge loop. The branch
 * itself is counted as recorded, as perf counts it, but that range never ran.
 */
static inline bool branch_is_duplicate(const struct branch_entry *newest,
				       const struct branch_entry *older)
{
	return newest->from == older->from && newest->to == older->to &&
	       newest->from - newest->to > BRANCH_LOOP_MAX;
}

/* The target of the next older entry, or 0 if there is none or it did not run. */
static inline uint64_t branch_older_target(struct words entries, size_t index)
{
	if (index + 1 >= branch_entry_count(entries))
		return 0;

	struct branch_entry older = branch_entry_at(entries, index + 1);

	return branch_entry_ran(&older) ? older.to : 0;
}

/*
 * Whether the code from `start` to the source of entry `index` ran straight through. `start` is
 * its branch_older_target(). Where a privilege filter hides part of
 * the history, one of the two is zeroed or lies in the other half of the address space.
 */
static __always_inline bool branch_ends_range(const struct branch_reader *reader, size_t index,
					      const struct branch_entry *entry, uint64_t start)
{
	if (UNLIKELY(start - 1 >= entry->from || entry->from - start > BRANCH_RANGE_MAX ||
		     branch_entry_flags(entry).aborted || !reader->unfiltered))
		return false;
	if (LIKELY(index > 0))
		return true;

	struct branch_entry older = branch_entry_at(reader->entries, 1);

	return !branch_is_duplicate(entry, &older);
}

static inline uint64_t branch_counters_at(const struct branch_reader *reader, size_t index)
{
	return UNLIKELY(index < reader->counters.count) ? words_at(reader->counters, index) : 0;
}

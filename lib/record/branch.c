#include "record/branch.h"

#define TYPE_FILTERS                                                                           \
	(PERF_SAMPLE_BRANCH_ANY_CALL | PERF_SAMPLE_BRANCH_ANY_RETURN |                         \
	 PERF_SAMPLE_BRANCH_IND_CALL | PERF_SAMPLE_BRANCH_ABORT_TX | PERF_SAMPLE_BRANCH_COND | \
	 PERF_SAMPLE_BRANCH_IND_JUMP | PERF_SAMPLE_BRANCH_CALL)

/* Whether every taken branch of the chosen privilege levels is recorded. */
static bool is_unfiltered(uint64_t filter)
{
	if (filter & (PERF_SAMPLE_BRANCH_IN_TX | PERF_SAMPLE_BRANCH_NO_TX))
		return false;
	/* Stacks that perf synthesises from a trace name no type at all. */
	return (filter & PERF_SAMPLE_BRANCH_ANY) || !(filter & TYPE_FILTERS);
}

struct branch_reader branch_reader_make(const struct record_format *format,
					const struct sample *sample,
					struct branch_counter_layout layout)
{
	if (branch_is_call_stack(format))
		return (struct branch_reader){ 0 };
	return (struct branch_reader){
		.entries = sample->branches,
		.counters = sample->branch_counters,
		.layout = layout,
		.unfiltered = is_unfiltered(format->branch_sample_type),
	};
}

size_t branch_call_stack(const struct record_format *format, const struct sample *sample,
			 uint64_t *calls, size_t capacity)
{
	size_t count = 0;

	if (!branch_is_call_stack(format))
		return 0;
	/* Without a user frame to hang them on, as in a kernel thread, the entries are leftovers.
	 */
	if (sample->mode != PERF_RECORD_MISC_USER && callchain_split(sample).user.count == 0)
		return 0;

	for (size_t i = 0; i < branch_entry_count(sample->branches) && count < capacity; i++) {
		struct branch_entry entry = branch_entry_at(sample->branches, i);

		if (entry.from == 0)
			break;
		calls[count++] = entry.from;
	}
	return count;
}

#include "query/needs.h"

static bool filters_any(const struct selection *selection, uint32_t keys)
{
	for (enum key key = 0; key < N_KEYS; key++)
		if ((keys & KEY_BIT(key)) && selection_has(selection, key))
			return true;
	return false;
}

static bool filters_binaries(const struct selection *selection)
{
	return filters_any(selection, KEY_BIT(KEY_BINARY) | KEY_BIT(KEY_BUILD));
}

struct scan_needs needs_of_selection(const struct selection *selection)
{
	struct scan_needs needs = { .keys = selection->grouped,
				    .by_binary = filters_binaries(selection) };

	if (filters_any(selection, HOST_KEYS) || selection->other_side)
		needs.filtered |= KIND_BIT(KIND_HOST);
	if (filters_any(selection, TASK_KEYS))
		needs.filtered |= KIND_BIT(KIND_TASK);
	/* Any function may have the symbol inlined. */
	if (needs.by_binary || (selection_has(selection, KEY_SYMBOL) && !selection->inlined))
		needs.filtered |= KIND_BIT(KIND_FRAME);
	return needs;
}

/* One frame stands for a function, but late names may divide that among several. */
static bool frame_matters(struct query *query, uint32_t id)
{
	const struct dictionary *dictionary = query->segment.dictionary;
	const struct frame *frame = dictionary_frame(dictionary, id);
	unsigned match = query_match_frame(query, id);
	struct frame named;

	if (query->needs.by_binary)
		return match & MATCH_SCOPE;
	if ((match & MATCH_ALL) ||
	    (dictionary_object(dictionary, frame->object)->flags & OBJECT_FILE_OFFSETS))
		return true;
	return query_may_name_late(query, frame) && !query_name_late(query, id, &named);
}

static bool entry_matters(struct query *query, enum kind kind, uint32_t id)
{
	switch (kind) {
	case KIND_HOST:
		return query_takes_host(query, query->segment.dictionary, id);
	case KIND_EVENT:
		return query_chose_event(query, id);
	case KIND_TASK:
		return query_takes_task(query, id);
	default:
		return frame_matters(query, id);
	}
}

static int choose(void *userdata, const struct dictionary *dictionary, enum kind kind, bool *wanted,
		  struct error *err)
{
	struct query *query = userdata;
	int r = query_enter_segment(query, dictionary, err);

	for (uint32_t id = 1; r >= 0 && id < dictionary_count(dictionary, kind); id++)
		wanted[id] = entry_matters(query, kind, id);
	/* Rows that never come cannot say why they were not selected. */
	if (kind == KIND_TASK || kind == KIND_FRAME) {
		query->saw_rows = true;
		query->hits |= HIT_BUSY | HIT_PRECISE | KEY_BIT(KEY_MODE) | KEY_BIT(KEY_EVENT);
	}
	return r;
}

struct scan_needs needs_of_scan(struct query *query)
{
	struct scan_needs needs = query->needs;

	needs.choose = choose;
	needs.userdata = query;
	if (!needs.each_block)
		needs.steps = query->steps;
	if (!query->surveyed || needs.names_only)
		needs.filtered &= KIND_BIT(KIND_HOST);
	else
		needs.filtered |= KIND_BIT(KIND_EVENT);
	return needs;
}

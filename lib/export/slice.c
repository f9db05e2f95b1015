#include "export/slice.h"

#include "store/part.h"

struct slice {
	struct query *query;
	struct merger *merger;
	struct ledger ledger;
	uint64_t segment;
	bool filters_rows;
};

static void slice_deinit(struct slice *slice)
{
	ledger_deinit(&slice->ledger);
}

static bool filters_rows(const struct selection *selection)
{
	for (enum key key = 0; key < N_KEYS; key++)
		if (!(KEY_BIT(key) & HOST_KEYS) && key != KEY_EVENT &&
		    selection_has(selection, key))
			return true;
	return selection->precise;
}

static unsigned match_row(struct query *query, enum table table, const union any_record *row)
{
	switch (table) {
	case TABLE_SAMPLES:
		return query_match_stack(query, row->sample.stack);
	case TABLE_EDGES:
		return query_match_frame(query, row->edge.from) |
		       query_match_frame(query, row->edge.to);
	case TABLE_RANGES:
		return query_match_frame(query, row->range.first) |
		       query_match_frame(query, row->range.last);
	case TABLE_ACCESSES:
		return query_match_frame(query, row->access.frame);
	case TABLE_INSTRUCTIONS:
		return query_match_frame(query, row->instruction.frame);
	default:
		return 0;
	}
}

static bool add_total(const struct slice *slice, struct total_row total, struct block *part)
{
	const struct query *query = slice->query;
	uint32_t stream = dictionary_event(query->segment.dictionary, total.event)->stream;

	if (!query->segment.events[total.event].chosen ||
	    (slice->filters_rows && stream == STREAM_COUNTER))
		return true;
	if (slice->filters_rows)
		total.dropped = 0;
	return block_add(part, TABLE_TOTALS, &total) >= 0;
}

static bool select_rows(const struct slice *slice, const struct block *block, struct block *part)
{
	struct query *query = slice->query;
	bool by_frames = selection_filters_frames(&query->selection);

	HASHMAP_FOREACH(const struct total_row, total, &block->tables[TABLE_TOTALS])
		if (!add_total(slice, *total, part))
			return false;
	for (enum table table = TABLE_SAMPLES; table < N_TABLES; table++)
		HASHMAP_FOREACH(const void, row, &block->tables[table])
			if (table != TABLE_ADDRESSES && query_selects(query, row) &&
			    (!by_frames || (match_row(query, table, row) & MATCH_ALL)) &&
			    block_add(part, table, row) < 0)
				return false;
	return part_settle(part, block, query->segment.dictionary) >= 0;
}

/* A block without a selected row is kept: it tells a time in which nothing ran from a gap. */
static int copy_block(void *userdata, const struct block *block, struct error *err)
{
	CLEANUP(block_deinit) struct block part;
	struct slice *slice = userdata;
	struct query *query = slice->query;
	bool partial = slice->filters_rows || selection_has(&query->selection, KEY_EVENT);
	struct stored_block stored = {
		.block = partial ? &part : block,
		.dictionary = query->segment.dictionary,
		.new_dictionary = slice->segment != query->segments_entered,
	};

	block_init(&part, BLOCK_ROWS_MAX);
	slice->segment = query->segments_entered;
	if (partial && !select_rows(slice, block, &part))
		return error_oom(err);
	return merger_add(slice->merger, &stored,
			  ledger_find(&slice->ledger, source_current_block(query->source)), partial,
			  err);
}

int slice_copy(struct query *query, struct merger *merger, struct error *err)
{
	CLEANUP(slice_deinit)
	struct slice slice = { query, merger, .filters_rows = filters_rows(&query->selection) };
	int r = source_ledger(query->source, &slice.ledger, err);

	return r < 0 ? r : query_scan(query, copy_block, &slice, err);
}

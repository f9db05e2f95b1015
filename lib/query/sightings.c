#include "query/sightings.h"

#include "query/site.h"

struct sighting_scan {
	struct query *query;
	struct hashmap sightings;
	uint64_t rows;
};

static bool sight(struct sighting_scan *scan, const struct object *object, struct interval block,
		  uint64_t samples)
{
	struct sighting wanted = { .key = { query_keep(scan->query, KIND_STRING, object->build_id),
					    query_keep(scan->query, KIND_STRING, object->path) } };
	bool added;
	struct sighting *sighting = hashmap_ensure(&scan->sightings, &wanted, &added);

	if (!sighting)
		return false;
	if (added || block.start < sighting->first.start)
		sighting->first = block;
	if (added || block.end > sighting->last.end)
		sighting->last = block;
	if (sighting->last_row != scan->rows)
		sighting->samples = add_saturating(sighting->samples, samples);
	sighting->last_row = scan->rows;
	return true;
}

static int scan_block(void *userdata, const struct block *block, struct error *err)
{
	struct sighting_scan *scan = userdata;
	struct query *query = scan->query;
	const struct dictionary *dictionary = query->segment.dictionary;

	HASHMAP_FOREACH(const struct sample_row, row, &block->tables[TABLE_SAMPLES]) {
		uint32_t previous = 0;

		if (!query_selects(query, &row->context) ||
		    !(query_match_stack(query, row->stack) & MATCH_ALL))
			continue;
		scan->rows++;
		for (uint32_t id = row->stack; id != 0;
		     id = dictionary_stack(dictionary, id)->parent) {
			uint32_t frame = dictionary_stack(dictionary, id)->frame;
			uint32_t object = dictionary_frame(dictionary, frame)->object;

			if (object == previous ||
			    dictionary_object(dictionary, object)->build_id == 0 ||
			    !(query_match_frame(query, frame) & MATCH_SCOPE))
				continue;
			previous = object;
			if (!sight(scan, dictionary_object(dictionary, object),
				   (struct interval){ block->start, block->end }, row->count))
				return error_oom(err);
		}
	}
	return 0;
}

int query_sightings(struct query *query, struct hashmap *ret, struct error *err)
{
	struct sighting_scan scan = { .query = query, .sightings = MAP_OF(struct sighting) };

	query->needs.each_block = true;

	int r = query_scan(query, scan_block, &scan, err);

	query->needs.each_block = false;
	*ret = scan.sightings;
	return r;
}

/* Turns `range` into the first or the last block in it that has a sighting, if any has. */
static int find_edge(struct source *source, struct selection selection, bool last,
		     struct interval *range, struct error *err)
{
	CLEANUP(query_freep) struct query *query = NULL;
	CLEANUP(hashmap_deinit) struct hashmap sightings = { 0 };
	const struct interval *edge = NULL;

	selection.since = MAX(selection.since, range->start);
	selection.until = MIN(selection.until, range->end);
	/* A timeline makes the query read blocks that are much shorter than its range. */
	selection.grouped |= KEY_BIT(KEY_TIME);

	int r = query_new(source, &selection, TABLE_BIT(TABLE_SAMPLES), EVENTS_SAMPLED, &query,
			  err);

	if (r >= 0)
		r = query_sightings(query, &sightings, err);
	if (r < 0)
		return r;
	HASHMAP_FOREACH(const struct sighting, sighting, &sightings) {
		if (last && (!edge || sighting->last.end > edge->end))
			edge = &sighting->last;
		if (!last && (!edge || sighting->first.start < edge->start))
			edge = &sighting->first;
	}
	if (edge)
		*range = *edge;
	return 0;
}

int sightings_lifetime(struct source *source, const struct selection *selection,
		       struct lifetime *ret, struct error *err)
{
	struct interval edges[2] = { { INT64_MIN, INT64_MAX }, { INT64_MIN, INT64_MAX } };

	for (int last = 0; last < 2; last++)
		for (enum tier step = 0; step < N_TIERS; step++) {
			struct interval before = edges[last];
			int r = find_edge(source, *selection, last, &edges[last], err);

			if (r < 0)
				return r;
			if (edges[last].start == before.start && edges[last].end == before.end)
				break;
		}
	*ret = (struct lifetime){ edges[0].start != INT64_MIN, edges[0], edges[1] };
	return 0;
}

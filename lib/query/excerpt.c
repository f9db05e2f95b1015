#include "query/excerpt.h"

#include "base/array.h"
#include "query/cachelines.h"

struct excerpt {
	struct dictionary dictionary;
	struct excerpt_block {
		struct block block;
		enum tier tier;
	} * blocks;
	size_t count;
	size_t capacity;
};

struct cutting {
	struct query *query;
	struct excerpt *excerpt;
	struct translation translation;
	uint64_t segment;
	struct hashmap lines; /* of struct cache_line_key: those that matching rows touch */
};

void excerpt_free(struct excerpt *excerpt)
{
	for (size_t i = 0; i < excerpt->count; i++)
		block_deinit(&excerpt->blocks[i].block);
	dictionary_deinit(&excerpt->dictionary);
	free(excerpt->blocks);
	free(excerpt);
}

int excerpt_scan(const struct excerpt *excerpt, store_visit_fn visit, void *userdata,
		 struct error *err)
{
	int r = 0;

	for (size_t i = 0; i < excerpt->count && r >= 0; i++) {
		struct stored_block stored = {
			.block = &excerpt->blocks[i].block,
			.dictionary = &excerpt->dictionary,
			.new_dictionary = i == 0,
			.tier = excerpt->blocks[i].tier,
		};

		r = visit(userdata, &stored, err);
	}
	return r;
}

static bool matches(struct query *query, uint32_t frame)
{
	return query_match_frame(query, frame) & MATCH_ALL;
}

static bool is_wanted(struct query *query, enum table table, const union any_record *row)
{
	switch (table) {
	case TABLE_EDGES:
		return matches(query, row->edge.from) || matches(query, row->edge.to);
	case TABLE_RANGES:
		return matches(query, row->range.first) || matches(query, row->range.last);
	case TABLE_ACCESSES:
		return row->access.space != 0 || matches(query, row->access.frame);
	case TABLE_INSTRUCTIONS:
		return matches(query, row->instruction.frame);
	default:
		return true;
	}
}

static struct cache_line_key line_of(const struct access_row *row)
{
	return (struct cache_line_key){ row->space, row->offset - row->offset % CACHE_LINE_SIZE };
}

static bool note_lines(struct cutting *cutting, const struct block *block)
{
	HASHMAP_FOREACH(const struct access_row, row, &block->tables[TABLE_ACCESSES]) {
		struct cache_line_key line = line_of(row);

		if (row->space != 0 && matches(cutting->query, row->frame) &&
		    !hashmap_ensure(&cutting->lines, &line, NULL))
			return false;
	}
	return true;
}

static void drop_other_lines(const struct hashmap *lines, struct hashmap *rows)
{
	uint32_t kept = 0;

	HASHMAP_FOREACH(const struct access_row, row, rows) {
		struct cache_line_key line = line_of(row);

		if (row->space == 0 || hashmap_find(lines, &line))
			memmove(hashmap_at(rows, kept++), row, sizeof(*row));
	}
	hashmap_truncate(rows, kept);
}

static int cut_block(void *userdata, const struct block *block, struct error *err)
{
	struct cutting *cutting = userdata;
	struct translation *translation = &cutting->translation;
	struct excerpt *excerpt = cutting->excerpt;
	struct query *query = cutting->query;

	if (cutting->segment != query->segments_entered)
		translation_deinit(translation);
	cutting->segment = query->segments_entered;
	translation->from = query->segment.dictionary;
	/* A query takes equal entries for one, so they need not be found here. */
	translation->all_new = true;
	if (!note_lines(cutting, block) ||
	    !ARRAY_RESERVE(excerpt->blocks, excerpt->capacity, excerpt->count + 1))
		return error_oom(err);

	struct excerpt_block *copy = &excerpt->blocks[excerpt->count++];

	block_init(&copy->block, BLOCK_ROWS_MAX);
	copy->tier = query->segment.tier;
	copy->block.start = block->start;
	copy->block.end = block->end;
	copy->block.host = translation_apply(translation, KIND_HOST, block->host);
	for (enum table table = 0; table < N_TABLES; table++)
		HASHMAP_FOREACH(const union any_record, row, &block->tables[table]) {
			if (!is_wanted(query, table, row))
				continue;

			void *room = hashmap_append(&copy->block.tables[table], 1);

			if (!room)
				return error_oom(err);
			memcpy(room, row, table_layouts[table].size);
			translation_rewrite(translation, &table_layouts[table], room);
		}
	return excerpt->dictionary.failed ? error_oom(err) : 0;
}

int query_narrow(struct query *query, struct error *err)
{
	CLEANUP(excerpt_freep) struct excerpt *excerpt = calloc(1, sizeof(*excerpt));

	if (!excerpt)
		return error_oom(err);
	dictionary_init(&excerpt->dictionary);

	struct cutting cutting = {
		.query = query,
		.excerpt = excerpt,
		.translation.to = &excerpt->dictionary,
		.lines = hashmap_make(sizeof(struct cache_line_key), sizeof(struct cache_line_key),
				      HASHMAP_LIMIT_MAX),
	};
	query->sifted_tables = TABLE_BIT(TABLE_EDGES) | TABLE_BIT(TABLE_RANGES) |
			       TABLE_BIT(TABLE_ACCESSES) | TABLE_BIT(TABLE_INSTRUCTIONS);

	int r = query_scan(query, cut_block, &cutting, err);

	query->sifted_tables = 0;
	for (size_t i = 0; r >= 0 && i < excerpt->count; i++)
		drop_other_lines(&cutting.lines, &excerpt->blocks[i].block.tables[TABLE_ACCESSES]);
	hashmap_deinit(&cutting.lines);
	translation_deinit(&cutting.translation);
	if (r >= 0)
		query->excerpt = TAKE_PTR(excerpt);
	return r;
}

#include "sample.h"
#include "store/codec.h"
#include "store/columns.h"

#define SEGMENT 7
#define ALL 0xff

struct coded {
	struct codec codec;
	struct buffer chunk;
	struct buffer block;
};

static void coded_deinit(struct coded *coded)
{
	codec_deinit(&coded->codec);
	buffer_deinit(&coded->chunk);
	buffer_deinit(&coded->block);
}

static void encode(const struct sample *sample, struct coded *ret)
{
	static const uint32_t first[N_KINDS] = { 1, 1, 1, 1, 1, 1, 1 };

	*ret = (struct coded){ 0 };
	REQUIRE(codec_encode_chunk(&ret->codec, SEGMENT, &sample->dictionary, first, &ret->chunk) >=
		0);
	REQUIRE(codec_encode_block(&ret->codec, SEGMENT, &sample->block, &sample->dictionary,
				   &ret->block) == 0);
}

/* Whatever decodes must equal `expected`. */
static int decode(struct coded *coded, int64_t segment, const struct sample *expected)
{
	CLEANUP(sample_deinit) struct sample got;

	sample_init(&got);

	int r = codec_decode_chunk(&coded->codec, segment, coded->chunk.data, coded->chunk.size,
				   ALL, &got.dictionary);

	if (r >= 0)
		r = codec_decode_block(&coded->codec, segment, coded->block.data, coded->block.size,
				       ALL, &got.dictionary, &got.block);
	if (r >= 0) {
		assert_int_equal(got.block.start, expected->block.start);
		assert_int_equal(got.block.end, expected->block.end);
		assert_samples_equal(&got, expected);
	}
	return r;
}

static int round_trip(const struct sample *sample)
{
	CLEANUP(coded_deinit) struct coded coded;

	encode(sample, &coded);
	return decode(&coded, SEGMENT, sample);
}

static void random_profiles_come_back(UNUSED void **state)
{
	for (unsigned seed = 0; seed < 200; seed++) {
		struct sample sample;

		sample_make(&sample, seed, seed % 50);
		sample.block.start = -(int64_t)seed;
		assert_int_equal(round_trip(&sample), 0);
		sample_deinit(&sample);
	}
}

static void no_changed_or_missing_byte_gives_a_wrong_answer(UNUSED void **state)
{
	CLEANUP(sample_deinit) struct sample sample;
	CLEANUP(coded_deinit) struct coded coded;
	struct buffer *parts[] = { &coded.chunk, &coded.block };

	sample_make(&sample, 1, 3);
	encode(&sample, &coded);
	assert_int_equal(decode(&coded, SEGMENT + 1, &sample), -EBADMSG);
	for (size_t part = 0; part < ARRAY_SIZE(parts); part++) {
		struct buffer *buffer = parts[part];
		size_t size = buffer->size;

		for (size_t i = 0; i < size; i++) {
			buffer->data[i] ^= 1 << i % 8;

			int r = decode(&coded, SEGMENT, &sample);

			assert_true(r == 0 || r == -EBADMSG);
			buffer->data[i] ^= 1 << i % 8;
			buffer->size = i;
			assert_int_equal(decode(&coded, SEGMENT, &sample), -EBADMSG);
			buffer->size = size;
		}
	}
}

/* The encoder checks nothing, so these have sound checksums. */
static void ids_that_lead_nowhere_are_refused(UNUSED void **state)
{
	for (int flaw = 0; flaw < 5; flaw++) {
		struct sample sample;

		sample_make(&sample, 1, 5);

		struct dictionary *dictionary = &sample.dictionary;
		uint32_t next = dictionary_count(dictionary, KIND_STACK);

		if (flaw == 0)
			dictionary_add_stack(dictionary, next, 1);
		if (flaw == 1) {
			dictionary_add_stack(dictionary, next + 1, 1);
			dictionary_add_stack(dictionary, next - 1, 1);
		}
		if (flaw == 2)
			dictionary_add_stack(dictionary, 0,
					     dictionary_count(dictionary, KIND_FRAME));
		if (flaw == 3)
			block_add(&sample.block, TABLE_SAMPLES,
				  &(struct sample_row){ .stack = next });
		if (flaw == 4)
			sample.block.host++;
		assert_int_equal(round_trip(&sample), -EBADMSG);
		sample_deinit(&sample);
	}
}

static void tables_decode_alone_from_a_prefix(UNUSED void **state)
{
	CLEANUP(sample_deinit) struct sample sample;
	CLEANUP(coded_deinit) struct coded coded;
	size_t size = 0, rows = 0;

	sample_make(&sample, 2, 30);

	struct sample_row side = { .context.event = dictionary_add(
					   &sample.dictionary, KIND_EVENT,
					   &(struct event){ .stream = STREAM_MEMORY }) };

	block_add(&sample.block, TABLE_SAMPLES, &side);
	encode(&sample, &coded);
	for (unsigned section = 0; section < N_BLOCK_SECTIONS; section++) {
		enum table table = section == SECTION_SIDE_SAMPLES ? TABLE_SAMPLES : section;
		CLEANUP(sample_deinit) struct sample got;
		size_t before = size;

		sample_init(&got);
		assert_int_equal(codec_measure(SEGMENT, coded.block.data, 64, 1 << section, &size),
				 0);
		assert_true(size > before);
		assert_int_equal(codec_decode_chunk(&coded.codec, SEGMENT, coded.chunk.data,
						    coded.chunk.size, codec_kinds_for(1 << table),
						    &got.dictionary),
				 0);
		assert_int_equal(codec_decode_block(&coded.codec, SEGMENT, coded.block.data, size,
						    1 << section, &got.dictionary, &got.block),
				 0);
		for (enum table other = 0; other < N_TABLES; other++)
			assert_int_equal(got.block.tables[other].count > 0, other == table);
		rows += got.block.tables[table].count;
	}
	for (enum table table = 0; table < N_TABLES; table++)
		rows -= sample.block.tables[table].count;
	assert_int_equal(rows, 0);
	assert_int_equal(size, coded.block.size);
}

/* These bytes follow docs/storage.md, and must decode like this for ever. */
static void the_column_format_is_fixed(UNUSED void **state)
{
	static const uint8_t bytes[] = {
		4,       /* columns: too few for a task, too many for a stack */
		3, 1, 1, /* from the id */
		1, 4, 1, /* from above, times four */
		2, 1, 0x80, 0x80, 0x80, 0x0c, 0, 0, /* one and a half times column 1 */
		0, 1, 2,                            /* as they are */
		1, 5,                               /* -1, -3 */
		5, 1,                               /* +10, +2 */
		9, 1, 0,    1,                      /* 9, 257 */
	};
	static const uint32_t limits[N_KINDS] = { 258, 258, 258, 258, 258, 258, 258 };
	static const struct task tasks[] = { { .pid = 19, .tid = 10, .uid = 15, .comm = 9 },
					     { .pid = 18, .tid = 12, .uid = 18, .comm = 257 } };
	static const struct stack stacks[] = { { 19, 10 }, { 18, 12 } };

	for (enum kind kind = KIND_STACK; kind <= KIND_TASK; kind++) {
		struct cursor input = cursor_make(bytes, sizeof(bytes));
		struct cursor cut = cursor_make(bytes, sizeof(bytes) - 1);
		const struct layout *layout = &kind_layouts[kind];
		struct task records[2];

		assert_true(columns_decode(&input, layout, 20, limits, records, 2));
		assert_memory_equal(records, kind == KIND_TASK ? (const void *)tasks : stacks,
				    2 * layout->size);
		assert_false(columns_decode(&cut, layout, 20, limits, records, 2));
	}
}

static void the_coding_of_parents_is_fixed(UNUSED void **state)
{
	static const uint8_t bytes[] = { 1, 4, 1, 1, 7, 0, 2, 9, 0, 1 };
	static const uint32_t limits[N_KINDS] = { [KIND_STACK] = 99 };
	static const struct stack stacks[] = { { 3, 0 }, { 20, 0 }, { 20, 0 },
					       { 7, 0 }, { 23, 0 }, { 7, 0 } };
	struct cursor entries = cursor_make(bytes, sizeof(bytes)), rows = entries;
	const struct layout *layout = &kind_layouts[KIND_STACK];
	struct stack records[ARRAY_SIZE(stacks)];

	assert_true(columns_decode(&entries, layout, 20, limits, records, ARRAY_SIZE(stacks)));
	assert_memory_equal(records, stacks, sizeof(stacks));
	assert_false(columns_decode(&rows, layout, 0, limits, records, ARRAY_SIZE(stacks)));
}

/* Many batches, and planes that are compressed one by one. */
static void large_profiles_come_back(UNUSED void **state)
{
	for (unsigned seed = 0; seed < 7; seed++) {
		CLEANUP(sample_deinit) struct sample sample;

		sample_make(&sample, seed, 700 + seed);
		assert_int_equal(round_trip(&sample), 0);
	}
}

struct marks {
	uint8_t *marks;
	uint32_t rarity;
};

#define WANTED 2

static void mark_frame(void *userdata, uint32_t frame)
{
	const struct marks *marks = userdata;

	marks->marks[frame] = frame % marks->rarity == 1 ? WANTED : 1;
}

static bool has_wanted_frame(const struct layout *layout, const void *row, uint32_t rarity)
{
	for (size_t i = 0; i < layout->n_columns; i++)
		if (layout->columns[i].kind == KIND_FRAME &&
		    column_get(&layout->columns[i], row) % rarity == 1)
			return true;
	return false;
}

static void check_sifted(const struct block *whole, const struct block *sifted, enum table table,
			 uint32_t rarity, const struct chaff *chaff)
{
	const struct hashmap *rows = &whole->tables[table], *kept = &sifted->tables[table];
	struct chaff expected = { 0 };
	uint32_t next = 0;

	HASHMAP_FOREACH(const struct row_context, row, rows) {
		if (has_wanted_frame(&table_layouts[table], row, rarity)) {
			REQUIRE(next < kept->count);
			assert_memory_equal(hashmap_at(kept, next++), row, rows->entry_size);
			continue;
		}
		expected.all = add_saturating(expected.all, row_count(rows, row));
		if (row->flags & ROW_PRUNED)
			expected.pruned = add_saturating(expected.pruned, row_count(rows, row));
	}
	assert_int_equal(kept->count, next);
	assert_in_range(next, 1, rows->count - 1);
	assert_memory_equal(chaff, &expected, sizeof(expected));
}

/* From rows in every batch to rows in few, between which the other columns are skipped. */
static void a_sieve_keeps_the_rows_with_a_wanted_frame(UNUSED void **state)
{
	for (uint32_t rarity = 2; rarity < 200; rarity *= 3) {
		CLEANUP(sample_deinit) struct sample sample, whole, sifted;
		CLEANUP(coded_deinit) struct coded coded;

		sample_make(&sample, rarity, 1500);
		sample_init(&whole);
		sample_init(&sifted);
		encode(&sample, &coded);

		AUTO_FREE uint8_t *known =
			calloc(dictionary_count(&sample.dictionary, KIND_FRAME), 1);
		struct sieve sieve = {
			.mark = mark_frame,
			.userdata = &(struct marks){ known, rarity },
			.marks = known,
			.wanted = WANTED,
			.tables = ALL & ~SECTIONS_OF_STACKS,
		};

		for (int pass = 0; pass < 2; pass++, coded.codec.sieve = &sieve)
			assert_int_equal(
				codec_decode_block(&coded.codec, SEGMENT, coded.block.data,
						   coded.block.size, ALL, &sample.dictionary,
						   pass == 0 ? &whole.block : &sifted.block),
				0);
		for (enum table table = TABLE_EDGES; table <= TABLE_INSTRUCTIONS; table++)
			check_sifted(&whole.block, &sifted.block, table, rarity,
				     &sieve.chaff[table]);
		assert_int_equal(sifted.block.tables[TABLE_SAMPLES].count,
				 whole.block.tables[TABLE_SAMPLES].count);
	}
}

static void what_compresses_too_well_is_padded(UNUSED void **state)
{
	CLEANUP(sample_deinit) struct sample sample;
	CLEANUP(coded_deinit) struct coded coded;
	const size_t count = 5000;

	sample_make(&sample, 1, 0);
	for (uint32_t i = 0; i < count; i++)
		block_add(&sample.block, TABLE_RANGES, &(struct range_row){ .context.cpu = i });
	encode(&sample, &coded);
	assert_true(coded.block.size * CODEC_EXPANSION_MAX >= count * sizeof(struct range_row));
	assert_int_equal(decode(&coded, SEGMENT, &sample), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(random_profiles_come_back),
		cmocka_unit_test(no_changed_or_missing_byte_gives_a_wrong_answer),
		cmocka_unit_test(ids_that_lead_nowhere_are_refused),
		cmocka_unit_test(tables_decode_alone_from_a_prefix),
		cmocka_unit_test(the_column_format_is_fixed),
		cmocka_unit_test(the_coding_of_parents_is_fixed),
		cmocka_unit_test(large_profiles_come_back),
		cmocka_unit_test(a_sieve_keeps_the_rows_with_a_wanted_frame),
		cmocka_unit_test(what_compresses_too_well_is_padded),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

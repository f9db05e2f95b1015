#include "store/codec.h"

#include <endian.h>
#include <xxhash.h>
#include <zstd_errors.h>

#include "profile/outline.h"
#include "profile/sort.h"
#include "store/columns.h"

#define COMPRESSION_LEVEL 3
/* A small host's sections gain 3% by a level that finds more of their runs, and cost little. */
#define SMALL_SECTION_LEVEL 6
#define SMALL_SECTION_MAX (64 * KIB)
#define FIELDS_MAX 16
#define SECTIONS_MAX 32
#define WINDOW_LOG 18 /* bounds zstd's memory */
/* Planes of fewer bytes do not repay an entropy table of their own. */
#define PLANE_ALONE_MIN 256
#define PADDING_HEADER 8
#define STRING_OVERHEAD UINT64_C(32) /* in memory, beside its bytes */

enum block_field {
	FIELD_START,
	FIELD_END,
	FIELD_HOST,
	N_BLOCK_FIELDS,
};

/* Fields and sections that an older release did not write are zero and empty. */
struct header {
	uint64_t n_fields;
	uint64_t fields[FIELDS_MAX];
	uint64_t n_sections;
	uint64_t sizes[SECTIONS_MAX];
};

void codec_deinit(struct codec *codec)
{
	ZSTD_freeCCtx(codec->compressor);
	ZSTD_freeDCtx(codec->decompressor);
	buffer_deinit(&codec->plain);
	*codec = (struct codec){ 0 };
}

/* ---- Encoding ---- */

/* What a section holds besides its bytes. */
struct contents {
	size_t count;     /* of records, and so the size of a plane; 0 for strings */
	size_t planes;    /* where the first starts */
	uint64_t decoded; /* the memory that the records take */
};

static void pad(struct buffer *body, size_t start, uint64_t decoded)
{
	size_t wanted = howmany(decoded, CODEC_EXPANSION_MAX), size = body->size - start;

	if (size >= wanted)
		return;

	size_t filler = MAX(wanted - size, PADDING_HEADER) - PADDING_HEADER;
	uint32_t header[2] = { htole32(ZSTD_MAGIC_SKIPPABLE_START), htole32(filler) };

	buffer_append(body, header, sizeof(header));

	void *room = buffer_extend(body, filler);

	if (room)
		memset(room, 0, filler);
}

static bool compress_up_to(struct codec *codec, ZSTD_inBuffer *in, size_t end, struct buffer *body)
{
	size_t left = 1;

	for (in->size = end; left > 0;) {
		ZSTD_outBuffer out = { .size = ZSTD_compressBound(end - in->pos) + left };

		out.dst = buffer_extend(body, out.size);
		if (!out.dst)
			return false;
		left = ZSTD_compressStream2(codec->compressor, &out, in,
					    end < codec->plain.size ? ZSTD_e_flush : ZSTD_e_end);
		body->size -= out.size - out.pos;
		if (ZSTD_isError(left))
			return false;
	}
	return true;
}

/* Moves codec->plain, compressed, to the end of `body`. */
static int compress_section(struct codec *codec, struct contents contents, struct buffer *body,
			    uint64_t *ret_size)
{
	size_t size = codec->plain.size, start = body->size;
	ZSTD_inBuffer in = { .src = codec->plain.data };

	if (!codec->compressor)
		codec->compressor = ZSTD_createCCtx();

	bool fine = codec->compressor && !codec->plain.failed && size <= CODEC_SECTION_MAX;

	if (fine) {
		ZSTD_CCtx_reset(codec->compressor, ZSTD_reset_session_only);
		ZSTD_CCtx_setParameter(codec->compressor, ZSTD_c_compressionLevel,
				       size <= SMALL_SECTION_MAX ? SMALL_SECTION_LEVEL
								 : COMPRESSION_LEVEL);
		ZSTD_CCtx_setParameter(codec->compressor, ZSTD_c_windowLog, WINDOW_LOG);
		ZSTD_CCtx_setParameter(codec->compressor, ZSTD_c_checksumFlag, 1);
		/* Short matches in numbers are mostly chance, and cost more than they save. */
		ZSTD_CCtx_setParameter(codec->compressor, ZSTD_c_minMatch,
				       contents.count > 0 ? 7 : 0);
		ZSTD_CCtx_setPledgedSrcSize(codec->compressor, size);
	}
	for (size_t end = contents.planes + contents.count;
	     fine && contents.count >= PLANE_ALONE_MIN && end < size; end += contents.count)
		fine = compress_up_to(codec, &in, end, body);
	fine = fine && compress_up_to(codec, &in, size, body);
	codec->plain.size = 0;
	if (!fine)
		return size > CODEC_SECTION_MAX ? -EFBIG : -ENOMEM;
	pad(body, start, size + contents.decoded);
	*ret_size = body->size - start;
	return body->failed ? -ENOMEM : 0;
}

static void append_list(struct buffer *out, const uint64_t *values, uint64_t count)
{
	buffer_append_uleb(out, count);
	for (size_t i = 0; i < count; i++)
		buffer_append_uleb(out, values[i]);
}

static int assemble(int64_t segment, const struct header *header, const struct buffer *body,
		    struct buffer *out)
{
	out->size = 0;
	append_list(out, header->fields, header->n_fields);
	append_list(out, header->sizes, header->n_sections);
	if (out->failed)
		return -ENOMEM;

	uint32_t checksum = htole32(XXH32(out->data, out->size, segment));

	buffer_append(out, &checksum, sizeof(checksum));
	buffer_append(out, body->data, body->size);
	return out->failed ? -ENOMEM : 0;
}

/* `first` is the first one's id; 0 for rows. */
static int encode_records(struct codec *codec, const struct record_list *list, uint32_t first,
			  struct buffer *body, uint64_t *ret_size)
{
	struct contents contents = { list->count, .decoded = list->count * list->layout->size };

	buffer_append_uleb(&codec->plain, list->count);
	contents.planes = columns_encode(list, first, &codec->plain);
	return compress_section(codec, contents, body, ret_size);
}

static bool is_side_sample(const struct dictionary *dictionary, const struct sample_row *row)
{
	return stream_is_side(dictionary_event(dictionary, row->context.event)->stream);
}

/* The section that holds a row. */
static unsigned section_of(const struct dictionary *dictionary, unsigned section, const void *row)
{
	if (section >= SECTION_FUNCTIONS)
		return ((const struct outline_row *)row)->role == OUTLINE_CALL ? SECTION_CALLS
									       : SECTION_FUNCTIONS;
	if (section == TABLE_SAMPLES || section == SECTION_SIDE_SAMPLES)
		return is_side_sample(dictionary, row) ? SECTION_SIDE_SAMPLES : TABLE_SAMPLES;
	return section;
}

static int encode_rows(struct codec *codec, const struct block *block,
		       const struct dictionary *dictionary, unsigned section, struct buffer *body,
		       uint64_t *ret_size)
{
	enum table table = section == SECTION_SIDE_SAMPLES ? TABLE_SAMPLES : section;
	bool outline = section >= SECTION_FUNCTIONS;
	const struct hashmap *rows = outline ? &block->outline : &block->tables[table];
	AUTO_FREE uint32_t *order = calloc(rows->count + 1, sizeof(*order));
	struct record_list list = { outline ? &outline_layout : &table_layouts[table], rows, order,
				    0 };

	if (!order)
		return -ENOMEM;
	for (uint32_t i = 0; i < rows->count; i++)
		if (section_of(dictionary, section, hashmap_at(rows, i)) == section)
			order[list.count++] = i;
	if (list.count == 0)
		return 0;
	return records_sort(&list) ?: encode_records(codec, &list, 0, body, ret_size);
}

static int encode_entries(struct codec *codec, const struct dictionary *dictionary, enum kind kind,
			  uint32_t first, struct buffer *body, uint64_t *ret_size)
{
	size_t count = dictionary_count(dictionary, kind) - first;
	AUTO_FREE uint32_t *order = calloc(count, sizeof(*order));
	struct record_list list = { &kind_layouts[kind], &dictionary->entries[kind], order, count };

	if (!order)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		order[i] = first - 1 + i;
	return encode_records(codec, &list, first, body, ret_size);
}

static int encode_strings(struct codec *codec, const struct pool *pool, uint32_t first,
			  struct buffer *body, uint64_t *ret_size)
{
	struct contents contents = { .decoded = (pool_count(pool) - first) * STRING_OVERHEAD };
	CLEANUP(buffer_deinit) struct buffer bytes = { 0 };
	struct buffer *out = &codec->plain;

	buffer_append_uleb(out, pool_count(pool) - first);
	for (uint32_t id = first; id < pool_count(pool); id++) {
		size_t size;
		const void *data = pool_get(pool, id, &size);

		buffer_append_uleb(out, size);
		buffer_append(&bytes, data, size);
	}
	buffer_append(out, bytes.data, bytes.size);
	out->failed |= bytes.failed;
	return compress_section(codec, contents, body, ret_size);
}

int codec_encode_block(struct codec *codec, int64_t segment, const struct block *block,
		       const struct dictionary *dictionary, struct buffer *out)
{
	CLEANUP(buffer_deinit) struct buffer body = { 0 };
	struct header header = { .n_fields = N_BLOCK_FIELDS, .n_sections = N_BLOCK_SECTIONS };

	header.fields[FIELD_START] = block->start;
	header.fields[FIELD_END] = block->end;
	header.fields[FIELD_HOST] = block->host;
	if (block->outline.count > 0)
		header.n_sections = SECTION_CALLS + 1;
	for (unsigned section = 0; section < header.n_sections; section++) {
		int r = encode_rows(codec, block, dictionary, section, &body,
				    &header.sizes[section]);

		if (r < 0)
			return r;
	}
	return assemble(segment, &header, &body, out);
}

int codec_encode_chunk(struct codec *codec, int64_t segment, const struct dictionary *dictionary,
		       const uint32_t first[N_KINDS], struct buffer *out)
{
	CLEANUP(buffer_deinit) struct buffer body = { 0 };
	struct header header = { .n_sections = N_KINDS };
	int kinds = 0, r;

	for (enum kind kind = 0; kind < N_KINDS; kind++) {
		if (first[kind] == dictionary_count(dictionary, kind))
			continue;
		kinds |= KIND_BIT(kind);
		buffer_append_uleb(&codec->plain, first[kind]);
		if (kind == KIND_STRING)
			r = encode_strings(codec, &dictionary->strings, first[kind], &body,
					   &header.sizes[kind]);
		else
			r = encode_entries(codec, dictionary, kind, first[kind], &body,
					   &header.sizes[kind]);
		if (r < 0)
			return r;
	}
	r = assemble(segment, &header, &body, out);
	return r < 0 ? r : kinds;
}

/* ---- Decoding ---- */

static uint64_t read_list(struct cursor *input, uint64_t *values, size_t limit)
{
	uint64_t count = cursor_uleb(input);

	if (count > limit)
		cursor_fail(input);
	for (size_t i = 0; i < count && !input->failed; i++)
		values[i] = cursor_uleb(input);
	return count;
}

static bool read_header(int64_t segment, struct cursor *input, struct header *ret)
{
	const uint8_t *start = input->at;

	*ret = (struct header){ 0 };
	ret->n_fields = read_list(input, ret->fields, FIELDS_MAX);
	ret->n_sections = read_list(input, ret->sizes, SECTIONS_MAX);
	if (input->failed)
		return false;

	uint32_t expected = XXH32(start, input->at - start, segment);

	for (size_t i = 0; i < SECTIONS_MAX; i++)
		if (ret->sizes[i] > ZSTD_COMPRESSBOUND(CODEC_SECTION_MAX))
			return false;
	return le32toh(cursor_u32(input)) == expected && !input->failed;
}

int codec_measure(int64_t segment, const void *data, size_t size, unsigned sections, size_t *ret)
{
	struct cursor input = cursor_make(data, size);
	struct header header;

	if (!read_header(segment, &input, &header))
		return -EBADMSG;
	*ret = size - input.left;
	for (size_t i = 0; sections != 0; i++, sections >>= 1)
		*ret += header.sizes[i];
	return 0;
}

struct section {
	struct cursor plain;       /* in codec->plain */
	uint64_t allowance;        /* the memory that its records may take */
	const struct sieve *sieve; /* these two may be NULL */
	struct chaff *chaff;
};

static int decompress_section(struct codec *codec, struct cursor section, struct section *ret)
{
	if (section.failed)
		return -EBADMSG;

	/* The two values that mean an error are larger than any limit. */
	unsigned long long size = ZSTD_getFrameContentSize(section.at, section.left);
	uint64_t allowance = (uint64_t)section.left * CODEC_EXPANSION_MAX;

	if (size > MIN(CODEC_SECTION_MAX, allowance))
		return -EBADMSG;
	if (!codec->decompressor)
		codec->decompressor = ZSTD_createDCtx();

	void *room = buffer_extend(&codec->plain, size);

	/* Between calls it counts as empty, since the encoder appends to it. */
	codec->plain.size = 0;
	if (!room || !codec->decompressor)
		return -ENOMEM;

	size_t got = ZSTD_decompressDCtx(codec->decompressor, room, size, section.at, section.left);

	if (got != size)
		return ZSTD_getErrorCode(got) == ZSTD_error_memory_allocation ? -ENOMEM : -EBADMSG;
	*ret = (struct section){ cursor_make(room, size), .allowance = allowance - size };
	return 0;
}

static void count_ids(const struct dictionary *dictionary, uint32_t id_limits[N_KINDS])
{
	for (enum kind kind = 0; kind < N_KINDS; kind++)
		id_limits[kind] = dictionary_count(dictionary, kind);
}

/* Entries have the id `first` and those after it; rows have 0. On failure it adds nothing. */
static int decode_records(struct section *section, const struct layout *layout, uint64_t first,
			  const uint32_t id_limits[N_KINDS], struct hashmap *map)
{
	uint64_t count = cursor_uleb(&section->plain);
	uint32_t before = map->count;

	if (count > map->limit - before || count * layout->size > section->allowance)
		return -EBADMSG;

	void *records = hashmap_append(map, count);

	if (!records)
		return -ENOMEM;

	ssize_t kept = -EBADMSG;

	if (section->sieve)
		kept = columns_sift(&section->plain, layout, id_limits, section->sieve,
				    section->chaff, records, count);
	else if (columns_decode(&section->plain, layout, first, id_limits, records, count))
		kept = count;
	hashmap_truncate(map, before + MAX(kept, 0));
	return MIN(kept, 0);
}

static void choose_sieve(struct sieve *sieve, unsigned index, struct section *section)
{
	bool is_table = index < N_TABLES;

	if (!sieve || !sieve->marks ||
	    !(is_table ? sieve->tables >> index & 1 : index == SECTION_CALLS))
		return;
	section->sieve = sieve;
	section->chaff = is_table ? &sieve->chaff[index] : NULL;
}

static int decode_rows(struct section *section, enum table table, const uint32_t id_limits[N_KINDS],
		       struct block *block)
{
	const struct layout *layout = &table_layouts[table];

	if (table != TABLE_TOTALS)
		return decode_records(section, layout, 0, id_limits, &block->tables[table]);

	/* These are looked up. */
	CLEANUP(hashmap_deinit)
	struct hashmap totals = hashmap_make(layout->key_size, layout->size, BLOCK_ROWS_MAX);
	int r = decode_records(section, layout, 0, id_limits, &totals);

	HASHMAP_FOREACH(const void, total, &totals)
		if (block_add(block, table, total) < 0)
			return -ENOMEM;
	return r;
}

int codec_decode_block(struct codec *codec, int64_t segment, const void *data, size_t size,
		       unsigned sections, const struct dictionary *dictionary, struct block *block)
{
	struct cursor input = cursor_make(data, size);
	struct section plain;
	uint32_t id_limits[N_KINDS];
	struct header header;

	count_ids(dictionary, id_limits);
	if (!read_header(segment, &input, &header) ||
	    header.fields[FIELD_HOST] >= id_limits[KIND_HOST])
		return -EBADMSG;
	block->start = header.fields[FIELD_START];
	block->end = header.fields[FIELD_END];
	block->host = header.fields[FIELD_HOST];
	if (block->end <= block->start)
		return -EBADMSG;
	for (unsigned i = 0; i <= SECTION_CALLS; i++) {
		struct cursor section = cursor_split(&input, header.sizes[i]);
		enum table table = i == SECTION_SIDE_SAMPLES ? TABLE_SAMPLES : i;

		if (!(sections & (1U << i)) || header.sizes[i] == 0)
			continue;

		int r = decompress_section(codec, section, &plain);

		if (r >= 0)
			choose_sieve(codec->sieve, i, &plain);
		if (r >= 0 && i >= SECTION_FUNCTIONS)
			r = decode_records(&plain, &outline_layout, 0, id_limits, &block->outline);
		else if (r >= 0)
			r = decode_rows(&plain, table, id_limits, block);
		if (r < 0)
			return r;
	}
	return 0;
}

static int decode_strings(struct section *section, struct pool *pool)
{
	struct cursor *input = &section->plain;
	uint64_t count = cursor_uleb(input);
	struct cursor sizes = *input;

	if (count > DICTIONARY_ENTRIES_MAX + 1 - pool_count(pool) ||
	    count * STRING_OVERHEAD > section->allowance)
		return -EBADMSG;
	for (size_t i = 0; i < count && !input->failed; i++)
		cursor_uleb(input);
	for (size_t i = 0; i < count; i++) {
		uint64_t size = cursor_uleb(&sizes);
		const void *data = cursor_take(input, size);

		if (input->failed || size == 0)
			return -EBADMSG;
		if (pool_append(pool, data, size) == POOL_NONE)
			return -ENOMEM;
	}
	return 0;
}

/* That a parent precedes its children is what makes every walk end. */
static int check_parents(struct hashmap *stacks, uint32_t first)
{
	for (uint32_t id = first; id <= stacks->count; id++)
		if (((const struct stack *)hashmap_at(stacks, id - 1))->parent >= id) {
			hashmap_truncate(stacks, first - 1);
			return -EBADMSG;
		}
	return 0;
}

static int decode_entries(struct section *section, enum kind kind, struct dictionary *dictionary)
{
	struct hashmap *entries = &dictionary->entries[kind];
	uint64_t first = cursor_uleb(&section->plain);
	uint32_t id_limits[N_KINDS];

	count_ids(dictionary, id_limits);
	if (first != id_limits[kind])
		return -EBADMSG;
	if (kind == KIND_STRING)
		return decode_strings(section, &dictionary->strings);
	id_limits[KIND_STACK] = UINT32_MAX;

	int r = decode_records(section, &kind_layouts[kind], first, id_limits, entries);

	return r >= 0 && kind == KIND_STACK ? check_parents(entries, first) : r;
}

int codec_decode_chunk(struct codec *codec, int64_t segment, const void *data, size_t size,
		       unsigned kinds, struct dictionary *dictionary)
{
	struct cursor input = cursor_make(data, size);
	struct section plain;
	struct header header;

	if (!read_header(segment, &input, &header))
		return -EBADMSG;
	for (enum kind kind = 0; kind < N_KINDS; kind++) {
		struct cursor section = cursor_split(&input, header.sizes[kind]);

		if (!(kinds & KIND_BIT(kind)) || header.sizes[kind] == 0)
			continue;

		int r = decompress_section(codec, section, &plain);

		if (r >= 0)
			r = decode_entries(&plain, kind, dictionary);
		if (r < 0)
			return r;
	}
	return 0;
}

static unsigned kinds_in(const struct layout *layout)
{
	unsigned kinds = 0;

	for (size_t i = 0; i < layout->n_columns; i++)
		if (layout->columns[i].kind != KIND_NUMBER)
			kinds |= KIND_BIT(layout->columns[i].kind);
	return kinds;
}

unsigned codec_kinds_for(unsigned tables)
{
	unsigned kinds = KIND_BIT(KIND_HOST);

	for (enum table table = 0; table < N_TABLES; table++)
		if (tables & (1U << table))
			kinds |= kinds_in(&table_layouts[table]);
	/* Entries refer to no later kind, so one pass backwards finds them all. */
	for (int kind = N_KINDS - 1; kind >= 0; kind--)
		if (kinds & KIND_BIT(kind))
			kinds |= kinds_in(&kind_layouts[kind]);
	return kinds;
}

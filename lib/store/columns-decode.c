#include "store/coding.h"
#include "store/columns.h"

struct column_reader {
	struct coding coding;
	const uint8_t *planes;
	uint64_t limit; /* the highest value allowed */
	uint64_t above; /* what the next batch is predicted from */
	bool constant;  /* the latest batch has one value, as long runs do in a sorted table */
	uint64_t values[BATCH]; /* of that batch; the rest of a short one repeats its first */
};

struct decoder {
	const struct layout *layout;
	uint64_t first;
	size_t count;
	uint32_t columns; /* a bit for each that is not all zeroes */
	struct column_reader readers[LAYOUT_COLUMNS_MAX];

	/* The batch at hand. */
	size_t start;
	size_t length;
};

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FOR_EACH_COLUMN(i, columns)                                                    \
	for (uint32_t rest_ = (columns), i; rest_ && (i = __builtin_ctz(rest_), true); \
	     rest_ &= rest_ - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

static void read_coding(struct cursor *input, size_t column, struct coding *coding)
{
	coding->predictor = cursor_uleb(input);
	if (coding->predictor == PREDICT_RATIO) {
		coding->other = cursor_uleb(input);
		coding->ratio = cursor_uleb(input);
	}
	coding->scale = cursor_uleb(input);
	coding->width = cursor_uleb(input);
	if (coding->predictor >= N_PREDICTORS || coding->width > sizeof(uint64_t) ||
	    (coding->predictor == PREDICT_RATIO && coding->other >= column))
		cursor_fail(input);
}

static bool start_decoding(struct decoder *decoder, struct cursor *input,
			   const uint32_t id_limits[N_KINDS])
{
	struct coding codings[COLUMNS_MAX] = { 0 };
	uint64_t n_stored = cursor_uleb(input);
	size_t n_columns = MIN(n_stored, decoder->layout->n_columns);

	if (n_stored > COLUMNS_MAX)
		return false;
	for (size_t i = 0; i < n_stored; i++)
		read_coding(input, i, &codings[i]);
	for (size_t i = 0; i < n_columns; i++) {
		const struct column *column = &decoder->layout->columns[i];
		struct column_reader *reader = &decoder->readers[i];

		if (codings[i].predictor == PREDICT_TREE && decoder->first == 0)
			return false;
		reader->coding = codings[i];
		reader->planes = cursor_take_array(input, codings[i].width, decoder->count);
		reader->limit = column->kind != KIND_NUMBER
					? id_limits[column->kind] - 1
					: UINT64_MAX >> (64 - 8 * column->width);
		if (codings[i].width > 0 || codings[i].predictor > PREDICT_ABOVE)
			decoder->columns |= 1U << i;
	}
	for (size_t i = n_columns; i < n_stored; i++)
		cursor_take_array(input, codings[i].width, decoder->count);
	return !input->failed && input->left == 0;
}

static bool next_batch(struct decoder *decoder)
{
	decoder->start += decoder->length;
	decoder->length = MIN(BATCH, decoder->count - decoder->start);
	return decoder->length > 0;
}

/* A batch's part of a column, without the high planes that are all zeroes, as most are. */
struct planes {
	const uint8_t *first;
	size_t stride;
	unsigned width;
	uint8_t padded[sizeof(uint64_t)][BATCH]; /* for the last batch */
};

static inline bool is_blank(const uint8_t *plane)
{
	uint64_t bits = 0, word;

#pragma GCC unroll 8
	for (size_t i = 0; i < BATCH; i += sizeof(word)) {
		memcpy(&word, plane + i, sizeof(word));
		bits |= word;
	}
	return bits == 0;
}

static inline void find_planes(const struct decoder *decoder, const struct column_reader *reader,
			       struct planes *ret)
{
	ret->first = reader->planes + decoder->start;
	ret->stride = decoder->count;
	ret->width = reader->coding.width;
	if (decoder->length < BATCH) {
		memset(ret->padded, 0, sizeof(ret->padded));
		for (unsigned byte = 0; byte < ret->width; byte++)
			memcpy(ret->padded[byte], ret->first + byte * ret->stride, decoder->length);
		ret->first = ret->padded[0];
		ret->stride = BATCH;
	}
	while (ret->width > 0 && is_blank(ret->first + (ret->width - 1) * ret->stride))
		ret->width--;
}

/* Of up to four planes. Twice as many such integers fit in a vector. */
static inline void join_planes(const uint8_t *restrict plane, size_t stride, unsigned width,
			       uint32_t *restrict ret)
{
	const uint8_t *second = plane + stride;

	if (width == 1)
		for (size_t i = 0; i < BATCH; i++)
			ret[i] = plane[i];
	else if (width == 2)
		for (size_t i = 0; i < BATCH; i++)
			ret[i] = (uint16_t)(plane[i] | second[i] << 8);
	else if (width == 3)
		for (size_t i = 0; i < BATCH; i++)
			ret[i] = (uint16_t)(plane[i] | second[i] << 8) | second[stride + i] << 16;
	else
		for (size_t i = 0; i < BATCH; i++)
			ret[i] = (uint16_t)(plane[i] | second[i] << 8) |
				 (uint32_t)(uint16_t)(second[stride + i] | second[2 * stride + i]
										   << 8)
					 << 16;
}

static inline bool is_narrow(const struct planes *planes, const struct coding *coding)
{
	return planes->width <= sizeof(uint32_t) && coding->scale == 1;
}

static inline int32_t unzigzag_narrow(uint32_t residual)
{
	return (int32_t)((residual >> 1) ^ -(residual & 1));
}

/* What is left of each value beside its prediction. */
static inline void read_differences(const struct planes *planes, const struct coding *coding,
				    uint64_t *restrict ret)
{
	const uint64_t scale = coding->scale;
	bool zigzagged = coding->predictor != PREDICT_NOTHING && coding->predictor != PREDICT_TREE;
	uint32_t half[BATCH];

	join_planes(planes->first, planes->stride, planes->width, half);
	if (is_narrow(planes, coding) && zigzagged) {
		for (size_t i = 0; i < BATCH; i++)
			ret[i] = (int64_t)unzigzag_narrow(half[i]);
		return;
	}
	for (size_t i = 0; i < BATCH; i++)
		ret[i] = half[i];
	if (planes->width > sizeof(*half)) {
		join_planes(planes->first + sizeof(*half) * planes->stride, planes->stride,
			    planes->width - sizeof(*half), half);
		for (size_t i = 0; i < BATCH; i++)
			ret[i] |= (uint64_t)half[i] << 32;
	}
	if (scale != 1)
		for (size_t i = 0; i < BATCH; i++)
			ret[i] *= scale;
	if (zigzagged)
		for (size_t i = 0; i < BATCH; i++)
			ret[i] = unzigzag(ret[i]);
}

static inline void add_predictions(const struct decoder *decoder, struct column_reader *reader)
{
	const struct coding coding = reader->coding;
	const uint64_t *others = decoder->readers[coding.other].values;
	uint64_t *restrict values = reader->values;
	uint64_t above = reader->above, id = decoder->first + decoder->start;

	if (coding.predictor == PREDICT_ABOVE)
#pragma GCC unroll 8
		for (size_t i = 0; i < BATCH; i++)
			values[i] = above += values[i];
	else if (coding.predictor == PREDICT_RATIO)
#pragma GCC unroll 8
		for (size_t i = 0; i < BATCH; i++)
			values[i] += multiple(others[i], coding.ratio);
	else if (coding.predictor == PREDICT_ID)
		for (size_t i = 0; i < BATCH; i++)
			values[i] += id + i;
	else if (coding.predictor == PREDICT_TREE)
		for (size_t i = 0; i < BATCH; i++) {
			uint64_t distance = (int64_t)values[i] >> 1, is_older = -(values[i] & 1);

			above += distance & is_older;
			values[i] = (above & is_older) | ((id + i - 1 - distance) & ~is_older);
		}
	reader->above = above;
}

/* False if a value is past the limit. */
static bool read_batch(const struct decoder *decoder, struct column_reader *reader)
{
	uint64_t *values = reader->values, limit = reader->limit, past = 0;
	bool was_constant = reader->constant;
	struct planes planes;

	find_planes(decoder, reader, &planes);
	reader->constant = planes.width == 0 && reader->coding.predictor <= PREDICT_ABOVE;
	if (reader->constant) {
		uint64_t value = reader->above;

		if (!was_constant || values[0] != value)
			for (size_t i = 0; i < BATCH; i++)
				values[i] = value;
		return value <= limit;
	}
	if (planes.width > 0)
		read_differences(&planes, &reader->coding, values);
	else
		memset(values, 0, sizeof(reader->values));
	add_predictions(decoder, reader);
	for (size_t i = decoder->length; i < BATCH; i++)
		values[i] = values[0];
	if (limit == UINT64_MAX)
		return true;
	for (size_t i = 0; i < BATCH; i++)
		past |= values[i] | (limit - values[i]);
	return past >> 32 == 0;
}

static bool read_columns(struct decoder *decoder, uint32_t columns)
{
	FOR_EACH_COLUMN(i, columns)
		if (!read_batch(decoder, &decoder->readers[i]))
			return false;
	return true;
}

static inline void scatter(const uint64_t *values, size_t count, const struct column column,
			   uint8_t *records, size_t size)
{
#pragma GCC unroll 8
	for (size_t i = 0; i < count; i++)
		column_set(&column, records + i * size, values[i]);
}

static void store_batch(const struct decoder *decoder, uint8_t *records)
{
	size_t size = decoder->layout->size, count = decoder->length;

	memset(records, 0, count * size);
	FOR_EACH_COLUMN(i, decoder->columns) {
		const struct column *column = &decoder->layout->columns[i];
		const uint64_t *values = decoder->readers[i].values;
		uint8_t *fields = records + column->offset;

		if (decoder->readers[i].constant && values[0] == 0)
			continue;
		/* A loop of its own for each width. */
		if (column->width == sizeof(uint64_t))
			scatter(values, count, (struct column){ .width = 8 }, fields, size);
		else if (column->width == sizeof(uint32_t))
			scatter(values, count, (struct column){ .width = 4 }, fields, size);
		else
			scatter(values, count, (struct column){ .width = 1 }, fields, size);
	}
}

bool columns_decode(struct cursor *input, const struct layout *layout, uint64_t first,
		    const uint32_t id_limits[N_KINDS], void *records, size_t count)
{
	struct decoder decoder = { .layout = layout, .first = first, .count = count };

	if (!start_decoding(&decoder, input, id_limits))
		return false;
	while (next_batch(&decoder)) {
		if (!read_columns(&decoder, decoder.columns))
			return false;
		store_batch(&decoder, (uint8_t *)records + decoder.start * layout->size);
	}
	return true;
}

/* ---- Sifting ---- */

struct sifter {
	struct decoder decoder;
	const struct sieve *sieve;
	struct chaff *chaff;
	size_t flags_column;
	size_t count_column;
	uint32_t frames; /* a bit for each column of frames */
	uint32_t always; /* and for each that is read even of a batch without a wanted row */
};

static void choose_columns(struct sifter *sifter)
{
	const struct decoder *decoder = &sifter->decoder;
	const struct layout *layout = decoder->layout;

	for (size_t i = layout->n_columns; i-- > 0;) {
		const struct column *column = &layout->columns[i];
		const struct column_reader *reader = &decoder->readers[i];
		bool is_flags = column->offset == offsetof(struct row_context, flags);
		bool is_count = column->offset == layout->key_size;

		if (is_flags)
			sifter->flags_column = i;
		if (is_count)
			sifter->count_column = i;
		if (column->kind == KIND_FRAME)
			sifter->frames |= 1U << i;
		if (column->kind == KIND_FRAME || (sifter->chaff && (is_flags || is_count)))
			sifter->always |= 1U << i;
		if ((sifter->always >> i & 1) && reader->coding.predictor == PREDICT_RATIO)
			sifter->always |= 1U << reader->coding.other;
	}
	sifter->always &= decoder->columns;
}

/* A bit for each row of the batch. */
static uint64_t find_wanted(const struct sifter *sifter)
{
	const struct sieve *sieve = sifter->sieve;
	const uint8_t *marks = sieve->marks, wanted = sieve->wanted;
	uint64_t rows = 0;

	FOR_EACH_COLUMN(column, sifter->frames) {
		const uint64_t *frames = sifter->decoder.readers[column].values;
		unsigned any = 0;

#pragma GCC unroll 8
		for (size_t i = 0; i < BATCH; i++) {
			if (marks[frames[i]] == 0)
				sieve->mark(sieve->userdata, frames[i]);
			any |= marks[frames[i]];
		}
		for (size_t i = 0; (any & wanted) && i < sifter->decoder.length; i++)
			rows |= (uint64_t)((marks[frames[i]] & wanted) != 0) << i;
	}
	return rows;
}

static void count_chaff(const struct sifter *sifter, uint64_t kept)
{
	const uint64_t *flags = sifter->decoder.readers[sifter->flags_column].values;
	const uint64_t *counts = sifter->decoder.readers[sifter->count_column].values;
	struct chaff chaff = *sifter->chaff;

	for (size_t i = 0; i < sifter->decoder.length; i++, kept >>= 1) {
		uint64_t count = kept & 1 ? 0 : counts[i];

		chaff.all = add_saturating(chaff.all, count);
		if (flags[i] & ROW_PRUNED)
			chaff.pruned = add_saturating(chaff.pruned, count);
	}
	*sifter->chaff = chaff;
}

/* Only a column that is predicted from above has anything to carry to the next batch. */
static void skip_batch(const struct decoder *decoder, struct column_reader *reader)
{
	uint64_t differences[BATCH], sum = 0;
	struct planes planes;

	if (reader->coding.predictor != PREDICT_ABOVE)
		return;
	find_planes(decoder, reader, &planes);
	if (planes.width == 0)
		return;
	read_differences(&planes, &reader->coding, differences);
	for (size_t i = 0; i < BATCH; i++)
		sum += differences[i];
	reader->above += sum;
}

ssize_t columns_sift(struct cursor *input, const struct layout *layout,
		     const uint32_t id_limits[N_KINDS], const struct sieve *sieve,
		     struct chaff *chaff, void *rows, size_t count)
{
	struct sifter sifter = { { .layout = layout, .count = count },
				 .sieve = sieve,
				 .chaff = chaff };
	struct decoder *decoder = &sifter.decoder;
	size_t kept = 0;

	if (!start_decoding(decoder, input, id_limits))
		return -EBADMSG;
	choose_columns(&sifter);
	while (next_batch(decoder)) {
		if (!read_columns(decoder, sifter.always))
			return -EBADMSG;

		uint64_t wanted = find_wanted(&sifter);
		uint8_t *batch = (uint8_t *)rows + kept * layout->size;

		if (chaff)
			count_chaff(&sifter, wanted);
		if (wanted == 0) {
			FOR_EACH_COLUMN(i, decoder->columns & ~sifter.always)
				skip_batch(decoder, &decoder->readers[i]);
			continue;
		}
		if (!read_columns(decoder, decoder->columns & ~sifter.always))
			return -EBADMSG;
		store_batch(decoder, batch);
		for (; wanted != 0; wanted &= wanted - 1)
			memmove((uint8_t *)rows + kept++ * layout->size,
				batch + (size_t)__builtin_ctzll(wanted) * layout->size,
				layout->size);
	}
	return kept;
}

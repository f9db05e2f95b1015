#include "store/columns.h"

#include "store/coding.h"

#define TRIAL_BATCHES 8 /* from which the encoder chooses a predictor */

static unsigned bit_length(uint64_t value)
{
	return value > 0 ? 64 - __builtin_clzll(value) : 0;
}

struct source {
	const struct record_list *list;
	uint64_t first;
	size_t column;
	uint64_t *values; /* of that column */
};

/* New stacks are chains that hang from older ones, and come in the order of those. */
static uint64_t tree_residual(const struct source *source, size_t index)
{
	uint64_t parent = source->values[index];

	if (parent >= source->first)
		return (source->first + index - 1 - parent) * 2;
	while (index > 0 && source->values[index - 1] >= source->first)
		index--;
	return (parent - (index > 0 ? source->values[index - 1] : 0)) * 2 + 1;
}

/* `ret` may be source->values + start. */
static void find_residuals(const struct source *source, const struct coding *coding, size_t start,
			   size_t count, uint64_t *ret)
{
	const uint64_t *values = source->values + start;
	uint64_t others[BATCH];

	if (coding->predictor == PREDICT_RATIO)
		records_gather(source->list, coding->other, start, count, others);
	for (size_t i = count; i-- > 0;) {
		if (coding->predictor == PREDICT_ABOVE)
			ret[i] = zigzag(values[i] -
					(start + i > 0 ? source->values[start + i - 1] : 0));
		else if (coding->predictor == PREDICT_RATIO)
			ret[i] = zigzag(values[i] - multiple(others[i], coding->ratio));
		else if (coding->predictor == PREDICT_ID)
			ret[i] = zigzag(values[i] - (source->first + start + i));
		else if (coding->predictor == PREDICT_TREE)
			ret[i] = tree_residual(source, start + i);
		else
			ret[i] = values[i];
	}
}

static uint64_t common_factor(const uint64_t *values, size_t count)
{
	uint64_t factor = 0;

	for (size_t i = 0; i < count && factor != 1; i++)
		for (uint64_t other = factor > 0 ? values[i] % factor : values[i]; other != 0;) {
			uint64_t remainder = factor % other;

			factor = other;
			other = remainder;
		}
	return factor ?: 1;
}

static size_t trial_step(size_t count)
{
	return MAX(count / TRIAL_BATCHES, BATCH);
}

/* An estimate, in bits, of what a part of the column takes after compression. */
static uint64_t cost(const struct source *source, const struct coding *coding)
{
	size_t count = source->list->count;
	uint64_t bits = bit_length(coding->ratio), residuals[BATCH];

	for (size_t start = 0; start < count; start += trial_step(count)) {
		size_t n = MIN(BATCH, count - start);

		find_residuals(source, coding, start, n, residuals);

		unsigned shared = bit_length(common_factor(residuals, n)) - 1;

		bits += shared;
		for (size_t i = 0; i < n; i++)
			bits += bit_length(residuals[i] >> shared);
	}
	return bits;
}

static uint64_t mean_ratio(const struct source *source, size_t other)
{
	size_t count = source->list->count;
	unsigned __int128 sum = 0, other_sum = 0;
	uint64_t others[BATCH];

	for (size_t start = 0; start < count; start += trial_step(count)) {
		size_t n = MIN(BATCH, count - start);

		records_gather(source->list, other, start, n, others);
		for (size_t i = 0; i < n; i++) {
			sum += source->values[start + i];
			other_sum += others[i];
		}
	}
	return other_sum > 0 ? (sum << RATIO_SHIFT) / other_sum : 0;
}

static struct coding choose_coding(const struct source *source)
{
	const struct layout *layout = source->list->layout;
	struct coding tried[7] = { { .predictor = PREDICT_NOTHING },
				   { .predictor = PREDICT_ABOVE },
				   { .predictor = PREDICT_ID } };
	size_t n = 3, best = 0, left = source->column - 1, count_column = 0;
	uint64_t best_cost = UINT64_MAX;

	while (count_column < source->column &&
	       layout->columns[count_column].offset != layout->key_size)
		count_column++;
	if (source->first > 0 && layout->columns[source->column].kind == KIND_STACK)
		tried[n++] = (struct coding){ .predictor = PREDICT_TREE };
	if (source->column > 0)
		tried[n++] = (struct coding){ PREDICT_RATIO, left, .ratio = 1 << RATIO_SHIFT };
	if (count_column < source->column) {
		tried[n++] =
			(struct coding){ PREDICT_RATIO, left, .ratio = mean_ratio(source, left) };
		tried[n++] = (struct coding){ PREDICT_RATIO, count_column,
					      .ratio = mean_ratio(source, count_column) };
	}
	for (size_t i = 0; i < n; i++) {
		uint64_t bits = cost(source, &tried[i]);

		if (bits < best_cost) {
			best = i;
			best_cost = bits;
		}
	}
	return tried[best];
}

static uint64_t any_bits(const uint64_t *values, size_t count)
{
	uint64_t bits = 0;

	for (size_t i = 0; i < count; i++)
		bits |= values[i];
	return bits;
}

/* Turns the source's values into the integers that are stored. */
static struct coding reduce(const struct source *source)
{
	size_t count = source->list->count;
	uint64_t *values = source->values;

	if (any_bits(values, count) == 0)
		return (struct coding){ 0 };

	struct coding coding = choose_coding(source);

	for (size_t end = count; end > 0;) {
		size_t n = MIN(BATCH, end);

		end -= n;
		find_residuals(source, &coding, end, n, values + end);
	}
	coding.scale = common_factor(values, count);
	for (size_t i = 0; coding.scale > 1 && i < count; i++)
		values[i] /= coding.scale;
	coding.width = howmany(bit_length(any_bits(values, count)), 8);
	return coding;
}

size_t columns_encode(const struct record_list *list, uint64_t first, struct buffer *out)
{
	CLEANUP(buffer_deinit) struct buffer planes = { 0 };
	AUTO_FREE uint64_t *values = calloc(list->count + 1, sizeof(*values));
	size_t count = list->count;

	buffer_append_uleb(out, list->layout->n_columns);
	for (size_t column = 0; values && column < list->layout->n_columns; column++) {
		records_gather(list, column, 0, count, values);

		struct coding coding = reduce(&(struct source){ list, first, column, values });
		uint8_t *plane = buffer_extend(&planes, coding.width * count);

		for (unsigned byte = 0; plane && byte < coding.width; byte++, plane += count)
			for (size_t i = 0; i < count; i++)
				plane[i] = values[i] >> 8 * byte;
		buffer_append_uleb(out, coding.predictor);
		if (coding.predictor == PREDICT_RATIO) {
			buffer_append_uleb(out, coding.other);
			buffer_append_uleb(out, coding.ratio);
		}
		buffer_append_uleb(out, coding.scale);
		buffer_append_uleb(out, coding.width);
	}
	buffer_append(out, planes.data, planes.size);
	out->failed |= planes.failed || !values;
	return out->size - planes.size;
}

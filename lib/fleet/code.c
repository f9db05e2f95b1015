#include "fleet/code.h"

#define HAS_WANTED "arrayExists(frame -> frame IN wanted, frames)"
#define MARKS "arrayMap(frame -> frame IN wanted, frames)"
#define NEIGHBOURS                                                                            \
	"arrayFilter((frame, own, next, previous) -> own OR next OR previous, frames, " MARKS \
	", arrayPushBack(arrayPopFront(" MARKS "), 0), arrayPushFront(arrayPopBack(" MARKS    \
	"), 0))"

struct neighbourhood {
	uint64_t stack;
	size_t offset;  /* in the code's `neighbours` */
	uint32_t local; /* 0 until it is asked for */
	bool ambiguous; /* two stacks have this id */
};

void code_deinit(struct code *code)
{
	buffer_deinit(&code->functions);
	buffer_deinit(&code->objects);
	buffer_deinit(&code->frames);
	buffer_deinit(&code->stacks);
	buffer_deinit(&code->neighbours);
	hashmap_deinit(&code->places);
	free(code->path.steps);
	*code = (struct code){ 0 };
}

int read_id(void *ids, struct cursor *row, struct error *err)
{
	struct buffer *buffer = ids;
	uint64_t id = cursor_u64(row);

	buffer_append(buffer, &id, sizeof(id));
	return buffer->failed ? error_oom(err) : 0;
}

/*
 * `from` ends in a condition, which may use the table `wanted`. Old servers let some rows through
 * DISTINCT twice.
 */
static int find(const struct code *code, struct names *names, const char *from,
		const struct buffer *wanted, fleet_row_fn read_row, void *userdata,
		struct error *err)
{
	CLEANUP(buffer_deinit) struct buffer sql = { 0 };

	if (wanted->size == 0)
		return 0;
	buffer_print(&sql, FLEET_SELECT ", * FROM (SELECT DISTINCT %s AND ", from);
	days_print(&sql, code->days);
	buffer_print(&sql, ")");
	return fleet_select(names->client, buffer_text(&sql),
			    &(struct fleet_ids){ "wanted", wanted }, 1, read_row, userdata, err);
}

static bool has_frames(const struct code *code, struct days days, const struct buffer *functions)
{
	return code->days.first <= days.first && days.last <= code->days.last &&
	       functions->size == code->functions.size &&
	       (functions->size == 0 ||
		memcmp(functions->data, code->functions.data, functions->size) == 0);
}

int code_find_frames(struct code *code, struct names *names, struct days days,
		     const struct buffer *functions, struct error *err)
{
	if (has_frames(code, days, functions))
		return 0;
	code_deinit(code);
	code->days = days;

	int r = find(code, names, "object FROM functions WHERE id IN wanted", functions, read_id,
		     &code->objects, err)
			?: find(code, names, "id FROM frames WHERE func IN wanted", functions,
				read_id, &code->frames, err);

	buffer_append(&code->functions, functions->data, functions->size);
	if (r < 0)
		code_deinit(code);
	return r;
}

static int read_neighbourhood(void *userdata, struct cursor *row, struct error *err)
{
	struct code *code = userdata;
	uint64_t stack = cursor_u64(row);
	struct cursor start = *row;
	bool added;
	struct neighbourhood *place = hashmap_ensure(&code->places, &stack, &added);

	if (!place)
		return error_oom(err);
	if (!cursor_take_array(row, cursor_uleb(row), sizeof(uint64_t)))
		return 0;

	size_t size = start.left - row->left;

	if (!added) {
		place->ambiguous |=
			size > code->neighbours.size - place->offset ||
			memcmp(code->neighbours.data + place->offset, start.at, size) != 0;
		return 0;
	}
	place->offset = code->neighbours.size;
	buffer_append(&code->neighbours, start.at, size);
	buffer_append(&code->stacks, &stack, sizeof(stack));
	return code->neighbours.failed ? error_oom(err) : 0;
}

int code_find_stacks(struct code *code, struct names *names, bool with_neighbours,
		     struct error *err)
{
	int r;

	if (code->stacks.size > 0 && (code->has_neighbours || !with_neighbours))
		return 0;
	code->stacks.size = 0;
	hashmap_deinit(&code->places);
	code->places =
		hashmap_make(sizeof(uint64_t), sizeof(struct neighbourhood), HASHMAP_LIMIT_MAX);
	if (with_neighbours)
		r = find(code, names, "id, " NEIGHBOURS " AS near FROM stacks WHERE " HAS_WANTED,
			 &code->frames, read_neighbourhood, code, err);
	else
		r = find(code, names, "id FROM stacks WHERE " HAS_WANTED, &code->frames, read_id,
			 &code->stacks, err);
	buffer_append(&code->stacks, &(uint64_t){ 0 }, sizeof(uint64_t));
	code->has_neighbours = with_neighbours;
	if (r < 0)
		code_deinit(code);
	return r;
}

uint32_t code_neighbourhood(struct code *code, struct names *names, uint64_t stack)
{
	struct neighbourhood *place = hashmap_find(&code->places, &stack);

	if (!place || place->ambiguous)
		return names_missing_stack(names);
	if (place->local == 0) {
		struct cursor frames = cursor_make(code->neighbours.data + place->offset,
						   code->neighbours.size - place->offset);

		place->local = names_read_stack(names, &code->path, &frames);
	}
	return place->local;
}

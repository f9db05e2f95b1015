#include "query/group.h"

bool grouping_has(const struct grouping *grouping, enum key key)
{
	for (size_t i = 0; i < grouping->count; i++)
		if (grouping->keys[i] == key)
			return true;
	return false;
}

int grouping_add(struct grouping *grouping, enum key key, struct error *err)
{
	if (grouping_has(grouping, key))
		return 0;
	if (grouping->count == GROUP_KEYS_MAX)
		return error_set(err, -E2BIG, "--by takes at most %d keys", GROUP_KEYS_MAX);
	grouping->keys[grouping->count++] = key;
	return 0;
}

uint32_t task_value(const struct task *task, enum key key)
{
	const uint32_t values[] = {
		[KEY_PID] = task->pid,       [KEY_TID] = task->tid,
		[KEY_UID] = task->uid,       [KEY_COMM] = task->comm,
		[KEY_EXE] = task->exe,       [KEY_UNIT] = task->unit,
		[KEY_CGROUP] = task->cgroup, [KEY_CONTAINER] = task->container,
		[KEY_POD] = task->pod,       [KEY_NAMESPACE] = task->pod_namespace,
	};

	return values[key];
}

/* The value of the label that is asked for, or else all labels with commas between them. */
static uint32_t label_value(struct query *query, const char *labels)
{
	const char *key = query->selection.grouped_label;

	if (key) {
		labels = labels_find(labels, key);
		return dictionary_add_bytes(&query->names, labels, strcspn(labels, "\n"));
	}

	AUTO_FREE char *list = strdup(labels);

	query->names.failed |= !list;
	for (char *at = list; at && (at = strchr(at, '\n'));)
		*at = at[1] != '\0' ? ',' : '\0';
	return dictionary_add_string(&query->names, list);
}

static uint32_t key_value(struct query *query, enum key key, const struct row_context *context,
			  uint32_t frame)
{
	const struct dictionary *dictionary = query->segment.dictionary;
	const struct block *block = query->segment.block;
	const struct object *object =
		dictionary_object(dictionary, dictionary_frame(dictionary, frame)->object);
	uint32_t value;

	switch (key) {
	case KEY_CPU:
		return context->cpu;
	case KEY_MODE:
		return dictionary_add_string(&query->names, context_mode(context));
	case KEY_SYMBOL:
		return query_function(query, frame);
	case KEY_LINE:
		return query_line(query, frame);
	case KEY_TIME:
		return steps_find(&query->steps, (struct interval){ block->start, block->end });
	case KEY_LABEL:
		value = dictionary_host(dictionary, block->host)->labels;
		return label_value(query, dictionary_string(dictionary, value));
	case KEY_HOSTNAME:
	case KEY_HOST:
		value = dictionary_host(dictionary, block->host)->hostname;
		break;
	case KEY_EVENT:
		value = dictionary_event(dictionary, context->event)->name;
		break;
	case KEY_BINARY:
		value = object->path;
		break;
	case KEY_BUILD:
		value = object->build_id;
		break;
	default:
		value = task_value(dictionary_task(dictionary, context->task), key);
		if (key_is_number(key))
			return context->task != 0 ? value : ID_UNKNOWN;
	}
	return query_keep(query, KIND_STRING, value);
}

struct group query_group(struct query *query, const struct grouping *grouping,
			 const struct row_context *context, uint32_t frame)
{
	struct group group = { 0 };

	for (size_t i = 0; i < grouping->count; i++)
		group.values[i] = key_value(query, grouping->keys[i], context, frame);
	return group;
}

static int compare_strings(const struct query *query, uint32_t a, uint32_t b)
{
	return strcmp(dictionary_string(&query->names, a), dictionary_string(&query->names, b));
}

int query_compare_functions(const struct query *query, uint32_t a, uint32_t b)
{
	const struct frame *left = dictionary_frame(&query->names, a);
	const struct frame *right = dictionary_frame(&query->names, b);
	int order = compare_strings(query, left->name, right->name);

	if (order == 0)
		order = compare_strings(query, dictionary_object(&query->names, left->object)->path,
					dictionary_object(&query->names, right->object)->path);
	if (order == 0)
		order = compare_strings(query, left->file, right->file)
				?: COMPARE(left->line, right->line);
	return order ?: COMPARE(left->address, right->address)
	       ?: compare_strings(query, dictionary_object(&query->names, left->object)->build_id,
				  dictionary_object(&query->names, right->object)->build_id);
}

int query_compare_groups(const struct query *query, const struct grouping *grouping,
			 const struct group *a, const struct group *b)
{
	int order = 0;

	for (size_t i = 0; i < grouping->count && order == 0; i++) {
		enum key key = grouping->keys[i];

		if (key_is_number(key) || key == KEY_TIME)
			order = COMPARE(a->values[i], b->values[i]);
		else if (key == KEY_SYMBOL || key == KEY_LINE)
			order = query_compare_functions(query, a->values[i], b->values[i]);
		else
			order = compare_strings(query, a->values[i], b->values[i]);
	}
	return order;
}

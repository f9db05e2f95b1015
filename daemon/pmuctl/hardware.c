#include "hardware.h"

#include <pthread.h>

#include "base/array.h"
#include "sections.h"

struct hardware {
	struct source *source;
	struct selection selection;
	bool running;
	pthread_t thread;

	/* The thread's, while it runs. It shares only the selection's resolver. */
	struct source *duplicate;
	struct buffer warnings; /* each with its NUL; they wait so that their order is fixed */
	struct query *query;
	int result;
	struct error error;
};

int hardware_open_query(struct source *source, const struct selection *selection,
			struct query **ret, struct error *err)
{
	struct selection any_event = *selection;

	/* --event is about the samples. */
	any_event.filters[KEY_EVENT] = (struct filter){ 0 };
	return query_new(source, &any_event, PANEL_TABLES, EVENTS_ALL, ret, err);
}

static void keep_warning(void *warnings, const char *message)
{
	buffer_append(warnings, message, strlen(message) + 1);
}

static void *gather(void *userdata)
{
	struct hardware *hardware = userdata;

	hardware->result =
		hardware_open_query(hardware->duplicate ?: hardware->source, &hardware->selection,
				    &hardware->query, &hardware->error);
	if (hardware->result >= 0)
		hardware->result = query_narrow(hardware->query, &hardware->error);
	return NULL;
}

struct hardware *hardware_start(struct source *source, const struct selection *selection)
{
	struct hardware *hardware = must(malloc(sizeof(*hardware)));
	struct notifier keeper = { keep_warning, &hardware->warnings };

	*hardware = (struct hardware){ .source = source, .selection = *selection };
	/* Inlined calls need lines, which only one thread may read. */
	if (!selection->inlined)
		hardware->duplicate = source_duplicate(source, &keeper);
	hardware->running = hardware->duplicate &&
			    pthread_create(&hardware->thread, NULL, gather, hardware) == 0;
	return hardware;
}

void hardware_free(struct hardware *hardware)
{
	if (hardware->running)
		pthread_join(hardware->thread, NULL);
	query_freep(&hardware->query);
	source_closep(&hardware->duplicate);
	buffer_deinit(&hardware->warnings);
	free(hardware);
}

int hardware_finish(struct hardware *hardware, struct query **ret, struct error *err)
{
	const struct buffer *warnings = &hardware->warnings;

	if (hardware->running)
		pthread_join(hardware->thread, NULL);
	else
		gather(hardware);
	hardware->running = false;
	if (warnings->failed)
		return error_oom(err);
	for (size_t at = 0; at < warnings->size; at += strlen((char *)warnings->data + at) + 1)
		notify(source_notifier(hardware->source), "%s", (char *)warnings->data + at);
	if (hardware->result < 0)
		return error_set(err, hardware->result, "%s", hardware->error.message);
	*ret = hardware->query;
	return 0;
}

#include "server.h"

#include <dlfcn.h>
#include <microhttpd.h>
#include <sys/random.h>

#include "../json.h"
#include "routes.h"
#include "worker.h"

#define MICROHTTPD_SONAME "libmicrohttpd.so.12"
#define CONNECTIONS_MAX 128
#define IDLE_SECONDS_MAX 30
#define REQUEST_BYTES_MAX (64 * KIB)
#define WORKERS_MAX 4

/* The library brings GnuTLS along, and linking it would add 3 ms to the start of every verb. */
#define MICROHTTPD_FUNCTIONS(X)        \
	X(start_daemon)                \
	X(stop_daemon)                 \
	X(lookup_connection_value)     \
	X(get_connection_values_n)     \
	X(get_connection_info)         \
	X(create_response_from_buffer) \
	X(add_response_header)         \
	X(queue_response)              \
	X(destroy_response)

static struct {
#define DECLARE(name) typeof(MHD_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
	MICROHTTPD_FUNCTIONS(DECLARE)
} mhd;

static int load_library(struct error *err)
{
	void *library = dlopen(MICROHTTPD_SONAME, RTLD_NOW);
	bool complete = library;

#define LOAD(name) complete = complete && (mhd.name = dlsym(library, "MHD_" #name));
	MICROHTTPD_FUNCTIONS(LOAD)
	return complete ? 0 : error_set(err, -ENOENT, "%s; install libmicrohttpd", dlerror());
}

/* ---- Responses ---- */

static const char *const headers[][2] = {
	{ "Content-Security-Policy",
	  "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
	  "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
	  "require-trusted-types-for 'script'" },
	{ "Cache-Control", "no-store" },
	{ "Cross-Origin-Opener-Policy", "same-origin" },
	{ "Cross-Origin-Resource-Policy", "same-origin" },
	{ "Referrer-Policy", "no-referrer" },
	{ "X-Content-Type-Options", "nosniff" },
};

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const char *type,
			       const void *body, size_t size)
{
	struct MHD_Response *response =
		mhd.create_response_from_buffer(size, (void *)body, MHD_RESPMEM_MUST_COPY);
	bool good = response && mhd.add_response_header(response, "Content-Type", type);

	for (size_t i = 0; good && i < ARRAY_SIZE(headers); i++)
		good = mhd.add_response_header(response, headers[i][0], headers[i][1]);
	if (good && status == MHD_HTTP_UNAUTHORIZED)
		good = mhd.add_response_header(response, "WWW-Authenticate", "Bearer");
	if (good && status == MHD_HTTP_METHOD_NOT_ALLOWED)
		good = mhd.add_response_header(response, "Allow", "GET, HEAD");
	good = good && mhd.queue_response(connection, status, response);
	if (response)
		mhd.destroy_response(response);
	return good ? MHD_YES : MHD_NO;
}

static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned status, const char *why)
{
	json_object *object = must(json_object_new_object());

	json_set_count(object, "version", 1);
	json_set_text(object, "error", why);

	const char *text = must(
		(void *)json_object_to_json_string_ext(object, JSON_C_TO_STRING_NOSLASHESCAPE));
	enum MHD_Result result =
		respond(connection, status, "application/json", text, strlen(text));

	json_object_put(object);
	return result;
}

/* ---- Requests ---- */

struct question {
	struct buffer words;
	struct buffer answer;
	struct error err;
	int result;
};

static void question_deinit(struct question *question)
{
	buffer_deinit(&question->words);
	buffer_deinit(&question->answer);
}

static enum MHD_Result take_parameter(void *userdata, UNUSED enum MHD_ValueKind kind,
				      const char *name, size_t name_size, const char *value,
				      size_t value_size)
{
	struct question *question = userdata;

	if (strlen(name) != name_size || strlen(value ?: "") != value_size)
		question->result = error_set(&question->err, -EINVAL, "A parameter contains a NUL");
	else
		question->result =
			words_add_parameter(&question->words, name, value ?: "", &question->err);
	return question->result < 0 ? MHD_NO : MHD_YES;
}

/* As they were named, so that each answer has the stores that a folder holds by then. */
static void add_source(struct buffer *words, const struct invocation *call)
{
	static const char *const names[] = { "store", "fleet", "credentials", "ca-file" };

	if (!option_value(call, "store") && !option_value(call, "fleet"))
		words_add_option(words, "store", call->store);
	for (size_t i = 0; i < call->n_options; i++)
		for (size_t j = 0; j < ARRAY_SIZE(names); j++)
			if (streq(call->options[i].name, names[j]))
				words_add_option(words, names[j], call->options[i].value);
}

static int ask(struct server *server, struct MHD_Connection *connection, const struct verb *verb,
	       struct question *question)
{
	int client =
		mhd.get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
	struct buffer *words = &question->words;

	buffer_append(words, verb->name, strlen(verb->name) + 1);
	add_source(words, server->call);
	words_add_option(words, "json", "short");
	words_add_option(words, "quiet", NULL);
	if (server->symfs && verb->selects)
		words_add_option(words, "symfs", server->symfs);
	mhd.get_connection_values_n(connection, MHD_GET_ARGUMENT_KIND, take_parameter, question);
	if (question->result < 0)
		return question->result;
	if (words->failed)
		return error_oom(&question->err);
	TEMP_FAILURE_RETRY(sem_wait(&server->idle_workers));

	int r = worker_run(words, client, &question->answer, &question->err);

	sem_post(&server->idle_workers);
	return r;
}

static enum MHD_Result serve_route(struct server *server, struct MHD_Connection *connection,
				   const struct verb *verb)
{
	CLEANUP(question_deinit) struct question question = { 0 };
	int r = ask(server, connection, verb, &question);

	if (r >= 0)
		return respond(connection, MHD_HTTP_OK, "application/json", question.answer.data,
			       question.answer.size);
	return refuse(connection,
		      r == -EINVAL ? MHD_HTTP_BAD_REQUEST : MHD_HTTP_INTERNAL_SERVER_ERROR,
		      question.err.message);
}

static const char *header_of(struct MHD_Connection *connection, const char *name)
{
	return mhd.lookup_connection_value(connection, MHD_HEADER_KIND, name) ?: "";
}

/* Takes as long whichever digit is wrong. */
static bool has_token(const struct server *server, struct MHD_Connection *connection)
{
	const char *given = startswith(header_of(connection, "Authorization"), "Bearer ");
	volatile unsigned char difference = 0;

	if (!given || strlen(given) != strlen(server->token))
		return false;
	for (size_t i = 0; given[i] != '\0'; i++)
		difference |= given[i] ^ server->token[i];
	return difference == 0;
}

static enum MHD_Result serve(void *userdata, struct MHD_Connection *connection, const char *path,
			     const char *method, UNUSED const char *version,
			     UNUSED const char *upload, UNUSED size_t *upload_size,
			     UNUSED void **state)
{
	struct server *server = userdata;
	const struct asset *asset = asset_find(path);
	const struct verb *verb = route_find(path);

	if (!listener_answers_to(&server->listener, header_of(connection, "Host")))
		return refuse(connection, MHD_HTTP_FORBIDDEN,
			      "Unknown host; use the address that pmuctl web printed");
	if (!streq(method, "GET") && !streq(method, "HEAD"))
		return refuse(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "Only GET is served");
	if (asset)
		return respond(connection, MHD_HTTP_OK, asset->type, asset->text,
			       strlen(asset->text));
	if (!verb)
		return refuse(connection, MHD_HTTP_NOT_FOUND, "No such page");
	if (!has_token(server, connection))
		return refuse(
			connection, MHD_HTTP_UNAUTHORIZED,
			"The token is missing or stale; open the link that pmuctl web printed");
	return serve_route(server, connection, verb);
}

/* ---- Starting and stopping ---- */

int server_start(struct server *server, struct error *err)
{
	uint8_t secret[TOKEN_BYTES];
	int r = load_library(err);

	if (r < 0)
		return r;
	if (getentropy(secret, sizeof(secret)) < 0)
		return error_set(err, negative_errno(), "Cannot make a token: %m");
	for (size_t i = 0; i < sizeof(secret); i++)
		sprintf(server->token + 2 * i, "%02x", secret[i]);
	sem_init(&server->idle_workers, 0, WORKERS_MAX);
	server->daemon = mhd.start_daemon(
		MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC, 0, NULL,
		NULL, serve, server, MHD_OPTION_LISTEN_SOCKET, TAKE_FD(server->listener.fd),
		MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX, MHD_OPTION_CONNECTION_TIMEOUT,
		IDLE_SECONDS_MAX, MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)REQUEST_BYTES_MAX,
		MHD_OPTION_END);
	return server->daemon ? 0 : error_set(err, -EIO, "Cannot start the server: %m");
}

void server_deinit(struct server *server)
{
	/* This shuts every connection down, which ends its worker. */
	if (server->daemon)
		mhd.stop_daemon(server->daemon);
	closep(&server->listener.fd);
}

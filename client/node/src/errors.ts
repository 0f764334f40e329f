/** gRPC's canonical codes, in the order of their numbers. */
const CODES = [
  "OK",
  "CANCELLED",
  "UNKNOWN",
  "INVALID_ARGUMENT",
  "DEADLINE_EXCEEDED",
  "NOT_FOUND",
  "ALREADY_EXISTS",
  "PERMISSION_DENIED",
  "RESOURCE_EXHAUSTED",
  "FAILED_PRECONDITION",
  "ABORTED",
  "OUT_OF_RANGE",
  "UNIMPLEMENTED",
  "INTERNAL",
  "UNAVAILABLE",
  "DATA_LOSS",
  "UNAUTHENTICATED",
] as const;

export type ErrorCode = (typeof CODES)[number];

interface ErrorFacts {
  fields?: Readonly<Record<string, string>>;
  location?: string;
  cause?: unknown;
}

/** Every failure that this package reports. Branch on the class or `reason`, never the message. */
export class GpuyardError extends Error {
  // Each class spells its name out, since a minifier renames the classes.
  override name = "GpuyardError";
  readonly code: ErrorCode;
  /** Stable, such as "OUT_OF_MEMORY". Empty if gRPC itself failed the call. */
  readonly reason: string;
  /** The facts in the message, such as `node`, `device` and `needed_bytes`. */
  readonly fields: Readonly<Record<string, string>>;
  /** The `file:line:column` of the code that made the failing node. */
  readonly location: string | undefined;

  /** @internal */
  constructor(code: ErrorCode, reason: string, message: string, facts: ErrorFacts) {
    super(message, facts.cause === undefined ? undefined : { cause: facts.cause });
    this.code = code;
    this.reason = reason;
    this.fields = facts.fields ?? {};
    this.location = facts.location;
  }
}

/** The graph, a tensor or an option is wrong. */
export class InvalidArgumentError extends GpuyardError {
  override name = "InvalidArgumentError";
}
/** Something must be fixed first, such as a pin to a device that the server lacks. */
export class FailedPreconditionError extends GpuyardError {
  override name = "FailedPreconditionError";
}
/** The job does not fit, or the server or a quota is full. */
export class ResourceExhaustedError extends GpuyardError {
  override name = "ResourceExhaustedError";
}
/** A resident tensor or a file is not there. */
export class NotFoundError extends GpuyardError {
  override name = "NotFoundError";
}
/** A resident tensor's name is taken. */
export class AlreadyExistsError extends GpuyardError {
  override name = "AlreadyExistsError";
}
/** A resident tensor was lost with its device. */
export class DataLossError extends GpuyardError {
  override name = "DataLossError";
}
/** The server does not know the caller. */
export class UnauthenticatedError extends GpuyardError {
  override name = "UnauthenticatedError";
}
/** The caller may not do this. */
export class PermissionDeniedError extends GpuyardError {
  override name = "PermissionDeniedError";
}
/** The job lost too many workers to be placed again. */
export class AbortedError extends GpuyardError {
  override name = "AbortedError";
}
/** The server, or a library that it uses, failed. */
export class InternalError extends GpuyardError {
  override name = "InternalError";
}
/** The server cannot be reached, or is stopping. */
export class UnavailableError extends GpuyardError {
  override name = "UnavailableError";
}
/** The call outlasted its `timeoutMs`. */
export class DeadlineExceededError extends GpuyardError {
  override name = "DeadlineExceededError";
}
/** The call's signal aborted, or its pool closed under it. Like Node's own, its name is "AbortError". */
export class CancelledError extends GpuyardError {
  override name = "AbortError";
}

const CLASSES: Partial<Record<ErrorCode, typeof GpuyardError>> = {
  INVALID_ARGUMENT: InvalidArgumentError,
  FAILED_PRECONDITION: FailedPreconditionError,
  RESOURCE_EXHAUSTED: ResourceExhaustedError,
  NOT_FOUND: NotFoundError,
  ALREADY_EXISTS: AlreadyExistsError,
  DATA_LOSS: DataLossError,
  UNAUTHENTICATED: UnauthenticatedError,
  PERMISSION_DENIED: PermissionDeniedError,
  ABORTED: AbortedError,
  INTERNAL: InternalError,
  UNAVAILABLE: UnavailableError,
  DEADLINE_EXCEEDED: DeadlineExceededError,
  CANCELLED: CancelledError,
};

export function codeName(code: number): ErrorCode {
  return CODES[code] ?? "UNKNOWN";
}

export function makeError(
  code: ErrorCode,
  reason: string,
  message: string,
  facts: ErrorFacts = {},
): GpuyardError {
  return new (CLASSES[code] ?? GpuyardError)(code, reason, message, facts);
}

export function invalid(
  reason: string,
  message: string,
  fields?: Record<string, string>,
): GpuyardError {
  return makeError("INVALID_ARGUMENT", reason, message, { fields });
}

/** The same error with more said about it. Errors that are not ours pass unchanged. */
export function reword(
  error: unknown,
  change: (message: string) => string,
  facts: ErrorFacts = {},
): unknown {
  if (!(error instanceof GpuyardError)) return error;
  return makeError(error.code, error.reason, change(error.message), {
    fields: { ...error.fields, ...facts.fields },
    location: facts.location ?? error.location,
    cause: error.cause,
  });
}

export function hasReason(error: unknown, ...reasons: string[]): error is GpuyardError {
  return error instanceof GpuyardError && reasons.includes(error.reason);
}

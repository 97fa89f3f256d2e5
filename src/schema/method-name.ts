/** The two names in `Service.Method` or `/Service/Method`. */
export function splitMethod(fullMethod: string): readonly [service: string, method: string] | undefined {
  const [, service, method] = /^\/?(.+)[./]([^./]+)$/.exec(fullMethod) ?? [];
  return service === undefined || method === undefined ? undefined : [service, method];
}

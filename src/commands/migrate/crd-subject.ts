/** What a CRD's versions and schemas mean for rewriting its objects. */
import type { V1CustomResourceDefinition, V1CustomResourceDefinitionVersion } from '@kubernetes/client-node';
import { projectCrd } from '../../crd/crd.ts';
import { encodingVersion } from '../../crd/storageversion/format.ts';
import { hasDefaults, lacksDefault, mayPrune, type Schema } from './changes.ts';
import type { RewriteOptions, Subject } from './plan.ts';

export function crdSubject(definition: V1CustomResourceDefinition, options: RewriteOptions): Subject {
  const crd = projectCrd(definition);
  const { versions, conversion } = definition.spec;
  const served = versions.filter((version) => version.served);
  const storage = schemaOf(versions.find(({ name }) => name === crd.storage));
  const prunes = (from: V1CustomResourceDefinitionVersion, to: Schema) =>
    conversion?.strategy !== 'Webhook' && mayPrune(schemaOf(from), to);

  // An object passes through the version that it is written in, so that one must keep all that the others show.
  const keepsAll = (through: V1CustomResourceDefinitionVersion) =>
    !served.some((other) => prunes(other, schemaOf(through)));
  const through =
    served.find(({ name }) => name === crd.storage) ??
    served.find(keepsAll) ??
    (options.allowChanges ? served[0] : undefined);
  if (served.length === 0) throw new Error('none of its versions is served, so its objects cannot be read');
  if (through === undefined) {
    throw new Error(`each served version drops fields of another: serve the storage version, ${crd.storage}`);
  }

  const stored = definition.status?.storedVersions ?? [];
  const moves = stored.some((version) => version !== crd.storage);
  const pruned = moves ? served.filter((version) => prunes(version, storage)).map(({ name }) => name) : [];
  const throughStorage = through.name === crd.storage;
  const defaulted = throughStorage ? moves && hasDefaults(storage) : true;
  const cleaned = options.cleanVersions.filter((version) => version !== crd.storage);
  return {
    resource: { group: crd.group, version: through.name, plural: crd.plural },
    headers: [],
    statusIn: served.filter(({ subresources }) => subresources?.status).map(({ name }) => name),
    managedFields:
      cleaned.length === 0
        ? undefined
        : { from: cleaned.map((version) => `${crd.group}/${version}`), to: encodingVersion(crd) },
    schemaChangesIn:
      defaulted || pruned.length > 0
        ? (object) => (!throughStorage || lacksDefault(storage, object) ? [through.name, ...pruned] : pruned)
        : undefined,
  };
}

/** client-node's type renames some keys, but this is the server's own JSON. */
function schemaOf(version: V1CustomResourceDefinitionVersion | undefined): Schema {
  return (version?.schema?.openAPIV3Schema as Schema | undefined) ?? { 'x-kubernetes-preserve-unknown-fields': true };
}

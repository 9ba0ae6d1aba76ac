import { NEW, OLD, SKEW } from '../testing/index.ts';
import { podTemplateWithNewField } from '../testing/fixtures/version-skew.ts';
import { compare, say, type Story } from './stage.ts';

const COMMAND = 'create -f - --validate=false -o yaml';

export const newFieldStory: Story = {
  title: `A field that only ${NEW} knows`,
  async tell({ old }) {
    const field = SKEW.newField.name;
    say(`A ${NEW} client sends ${OLD} a pod template with ${field}. Validation is off, as it is for controllers.`);
    const [direct, throughUvip] = await Promise.all(
      [old.direct, old.uvip].map(async (endpoint, index) => {
        const input = podTemplateWithNewField(SKEW, `web-${index}`);
        const { code, stdout, stderr } = await endpoint.kubectl(COMMAND.split(' '), { input });
        if (code !== 0) return stderr;
        const lines = stdout.split('\n').filter((line) => line.includes(field));
        return lines.map((line) => line.trim()).join('\n') || '(created, with the field silently dropped)';
      }),
    );
    compare(`$ kubectl ${COMMAND} | grep ${field}`, direct, throughUvip);
  },
};
